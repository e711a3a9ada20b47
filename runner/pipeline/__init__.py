"""A run from its settings to its result. `steps.pipeline` is the place to start reading."""
