"""Tables from result files. Nothing here loads a model."""
