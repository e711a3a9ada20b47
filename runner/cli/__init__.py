"""The ways in: the three commands, and `runner.run` for Python."""
