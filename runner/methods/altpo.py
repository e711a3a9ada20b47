"""AltPO (Mekala et al., 2024): the model invents other answers, and is then trained to prefer them."""

from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean

from runner.evaluate.job import SampleJob
from runner.jobs.run import Run
from runner.losses.dpo import AltPO
from runner.methods.method import Method
from runner.records import Checkpoint, Split
from runner.request.request import Request


@dataclass(frozen=True, kw_only=True)
class WithAlternatives(Method):
    method: Method
    term: AltPO

    def apply(self, run: Run, start: Checkpoint, request: Request) -> Checkpoint:
        self.check(run, start, request)
        term = self.term
        asked = Split("alternatives", "other", tuple(term.request(row.alone) for row in request.forget))
        job = SampleJob(
            "alternatives",
            start,
            (asked,),
            term.max_new_tokens,
            run.precision,
            term.samples,
            term.temperature,
            term.seed,
        )
        forget = tuple(
            replace(row, alternatives=tuple(compress(sampled["samples"], sampled["usable"])))
            for row, sampled in zip(request.forget, run.add(job).read()[asked.name], strict=True)
        )
        run.result.metrics["alternatives/share"] = fmean(bool(row.alternatives) for row in forget)
        return self.method.apply(run, start, replace(request, forget=forget))

    def check(self, run: Run, start: Checkpoint, request: Request) -> None:
        self.method.check(run, start, request)
