"""Pure functions of what a model did on one example, and their summaries."""
