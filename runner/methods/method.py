"""What an unlearning method is given, and what it gives back."""

from dataclasses import dataclass

from runner.jobs.run import Run
from runner.records import Checkpoint
from runner.request.request import Request


@dataclass(frozen=True, kw_only=True)
class Method:
    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        """Adds its jobs to the run, and gives the unlearned model."""
        raise NotImplementedError

    def check(self, run: Run, start: Checkpoint, request: Request) -> None:
        """Refuses a request that cannot work. A method that wraps this one calls it before any work of its own."""
