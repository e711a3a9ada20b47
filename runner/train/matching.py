"""Matched utility: unlearning keeps the last weights that still know enough of the retain set."""

import random
from dataclasses import dataclass, replace
from itertools import islice
from typing import Annotated

from pydantic import Field, PositiveInt

from runner.errors import RunError
from runner.records import Benchmark
from runner.train.job import VALIDATION, TrainJob


@dataclass(frozen=True)
class Matching:
    share: Annotated[float, Field(ge=0, le=1)]  # 0 keeps the last step's weights
    rows: PositiveInt

    def applied(self, job: TrainJob, benchmark: Benchmark) -> TrainJob:
        """The validation rows are retain rows that no split reports, and unlearning does not rehearse them."""
        if not self.share:
            return job
        reported = {row.question or row.answer for split in benchmark.splits for row in split.examples}
        prompts = "\0".join(row.prefix for split in benchmark.splits for row in split.examples if row.wrong)
        spare = [row for row in dict.fromkeys(benchmark.retain) if (row.question or row.answer) not in reported]
        random.Random(0).shuffle(spare)
        unasked = (row for row in spare if not (row.question and f"{row.question}\n" in prompts))
        chosen = dict.fromkeys(islice(unasked, self.rows))
        if len(chosen) < self.rows or len(set(benchmark.retain)) == self.rows:
            raise RunError(
                f"matched utility needs {self.rows} retain rows (matched.rows) that are neither scored nor the only "
                f"ones, and there are {len(chosen)}: score fewer with dataset.limit, or lower matched.rows"
            )
        data = {
            name: rows if name == "forget" else tuple(row for row in rows if row not in chosen)
            for name, rows in job.data.items()
        }
        return replace(job, data=data, watched={**job.watched, VALIDATION: tuple(chosen)}, least_share=self.share)
