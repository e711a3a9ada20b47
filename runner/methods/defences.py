"""The Stealthy Attack paper's two baseline defences. The one that it proposes is a term, `runner.losses.scope`."""

from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, NonNegativeInt

from runner.evaluate.observe_job import ObserveJob
from runner.jobs.run import Run
from runner.methods.method import Method
from runner.records import Checkpoint, Precision, Split
from runner.request.request import Request
from runner.train.job import TrainJob, finetune_job
from runner.train.training import Recipe


@dataclass(frozen=True)
class Defence:
    drop_share: Annotated[float, Field(ge=0, lt=1)]  # the share of the forget rows to leave out
    repair_epochs: NonNegativeInt  # of fine-tuning on the retain set, after unlearning
    repair_lr: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    tuned_scope_weight: float | None = None  # an experiment's value for `scope.weight`, used only with defence=scope


@dataclass(frozen=True, kw_only=True)
class Filtered(Method):
    """Leaves out the forget rows on which the model has the highest loss. One row always stays."""

    method: Method
    share: float
    precision: Precision

    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        self.check(run, start, request)
        rows = request.forget
        split = Split("request", "other", tuple(row.alone for row in rows))
        seen = run.add(ObserveJob("filter", start, (split,), None, self.precision)).read()[split.name]
        hardest = sorted(range(len(rows)), key=lambda number: -seen[number]["loss"])
        dropped = set(hardest[: min(round(self.share * len(rows)), len(rows) - 1)])
        request.add_rows_to(run.result, dropped)
        kept = tuple(row for number, row in enumerate(rows) if number not in dropped)
        return self.method.apply(run, start, replace(request, forget=kept))

    def check(self, run: Run, start: Checkpoint, request: Request) -> None:
        self.method.check(run, start, request)


@dataclass(frozen=True, kw_only=True)
class Repaired(Method):
    """Fine-tunes on the retain set after unlearning."""

    method: Method
    recipe: Recipe

    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        repair = self._job(run, start, request)  # first, so that an empty retain set is refused before any work
        return run.add(replace(repair, start=self.method.apply(run, start, request))).model

    def check(self, run: Run, start: Checkpoint, request: Request) -> None:
        self.method.check(run, start, request)
        self._job(run, start, request)

    def _job(self, run: Run, start: Checkpoint, request: Request) -> TrainJob:
        return finetune_job("repair", start, "retain", request.retain, self.recipe, run.precision)
