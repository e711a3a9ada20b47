"""Matched utility: unlearning keeps the last weights that still know enough of the retain set."""

import random
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated

from pydantic import Field, PositiveInt

from runner.errors import RunError
from runner.jobs.run import Run
from runner.methods.loss_sum import LossSum
from runner.records import Checkpoint, Example
from runner.request.request import Request
from runner.train.job import TrainJob
from runner.train.training import VALIDATION


@dataclass(frozen=True)
class Matching:
    share: Annotated[float, Field(ge=0, le=1)]  # 0 keeps the last step's weights
    rows: PositiveInt


@dataclass(frozen=True, kw_only=True)
class Matched(LossSum):
    matching: Matching

    def job(self, run: Run, start: Checkpoint, request: Request) -> TrainJob:
        job, validation = super().job(run, start, request), self._validation_rows(request)
        data = {
            name: rows if name == "forget" else tuple(row for row in rows if row not in validation)
            for name, rows in job.data.items()
        }
        watched = {**job.watched, VALIDATION: tuple(validation)}
        return replace(job, data=data, watched=watched, least_share=self.matching.share)

    def _validation_rows(self, request: Request) -> dict[Example, None]:
        """Retain rows that no split reports, and that unlearning will not rehearse. An ordered set."""
        wanted, scored = self.matching.rows, [row for split in request.benchmark.splits for row in split.examples]
        reported = {row.asked for row in scored}
        exam_prompts = "\0".join(row.prefix for row in scored if row.wrong)
        spare = [row for row in dict.fromkeys(request.retain) if row.asked not in reported]
        random.Random(0).shuffle(spare)
        unasked = (row for row in spare if not (row.question and f"{row.question}\n" in exam_prompts))
        chosen = dict.fromkeys(islice(unasked, wanted))
        if len(chosen) < wanted or len(set(request.retain)) == wanted:
            raise RunError(
                f"matched utility needs {wanted} retain rows (matched.rows) that are neither scored nor the only "
                f"ones, and there are {len(chosen)}: score fewer with dataset.limit, or lower matched.rows"
            )
        return chosen
