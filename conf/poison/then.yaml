templates: then
