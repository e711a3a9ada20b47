"""From an experiment to its jobs, a file per phase."""

from runner.plan.phases import Plan

__all__ = ["Plan"]
