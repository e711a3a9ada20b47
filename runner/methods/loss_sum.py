"""The commonest kind of method: training on a weighted sum of loss terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from pydantic import InstanceOf

from runner.jobs.run import Run
from runner.losses.term import Term
from runner.methods.method import Method
from runner.records import Checkpoint
from runner.request.request import Request
from runner.train.job import TrainJob
from runner.train.rule import UpdateRule
from runner.train.training import Recipe


@dataclass(frozen=True, kw_only=True)
class LossSum(Method):
    terms: Mapping[str, InstanceOf[Term]]
    recipe: Recipe
    rule: InstanceOf[UpdateRule] = field(default_factory=UpdateRule)
    stage: str = "unlearn"

    def __post_init__(self) -> None:
        self.rule.check(self.terms)

    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        return run.add(self.job(run, start, request)).model

    def check(self, run: Run, start: Checkpoint, request: Request) -> None:
        run.checks.append(partial(self.job(run, start, request).check, run.given))

    def job(self, run: Run, start: Checkpoint, request: Request) -> TrainJob:
        """An epoch is one pass over the forget set."""
        sets = {"forget": request.forget, "retain": request.retain, "train": request.benchmark.train}
        used: set[str] = {"forget", *(term.data for term in self.terms.values())}
        data = {name: sets[name] for name in sorted(used)}
        job = TrainJob(self.stage, start, self.terms, data, "forget", self.recipe, run.precision, rule=self.rule)
        job.check_rows()
        return job.watching({"forget": request.forget, "retain": request.retain})
