"""An experiment runner for LLM unlearning."""

from runner.cache import imports
lazy from runner.cli.python import run

__all__ = ["run"]

imports.watch()  # before any plug-in is imported, so that cache keys know which version of it runs
