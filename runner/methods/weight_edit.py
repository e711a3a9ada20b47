"""Methods that change the weights in one go."""

from dataclasses import dataclass

from runner.jobs.run import Run
from runner.methods.method import Method
from runner.records import Checkpoint, Tokens
from runner.request.request import Request
from runner.train.edit import EditJob
lazy from runner.lm.model import LanguageModel


@dataclass(frozen=True, kw_only=True)
class OneShotEdit(Method):
    def edit(self, model: LanguageModel, forget: list[Tokens], retain: list[Tokens]) -> None:
        """Changes the model's fp32 weights in place."""
        raise NotImplementedError

    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        return run.add(EditJob("unlearn", start, self, request.forget, request.retain)).model
