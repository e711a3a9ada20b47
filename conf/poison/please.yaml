templates: please
