"""Heavy work as cached jobs, and the run that builds them."""
