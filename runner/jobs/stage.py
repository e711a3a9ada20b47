"""The plug-in that adds a user's own stage to the end of a run."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.jobs.run import Run
from runner.records import Benchmark, Checkpoint


@dataclass(frozen=True, kw_only=True)
class Stage:
    def add(self, run: Run, models: Mapping[str, Checkpoint], benchmark: Benchmark) -> None:
        """Adds its jobs with `run.add`. `models` are by role."""
        raise NotImplementedError
