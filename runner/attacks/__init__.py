"""Attempts to get forgotten knowledge back out of a model."""
