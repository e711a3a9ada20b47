"""Tables and plots from result files. Nothing here loads a model."""
