"""Compatibility with OpenUnlearning: its conventions, and its logs."""
