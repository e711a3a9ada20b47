templates: []
