"""Applies the metrics to stored observations. It loads no model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from runner.errors import RunError
from runner.evaluate.observe_job import ObserveJob
from runner.evaluate.questioning import role_of
from runner.evaluate.rows import read_splits, write_splits
from runner.jobs.job import Job
from runner.jobs.result import Result, Rows
from runner.metrics.likelihood import TruthRatio
from runner.metrics.membership import Loss
from runner.metrics.metric import Metric, Observation
from runner.records import Example, Split
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


@dataclass(frozen=True)
class ScoreJob(Job):
    observed: str = field(compare=False)  # the folder of an `ObserveJob`
    content: str  # and its name in the cache, which stands for the model and the splits
    splits: tuple[Split, ...] = field(compare=False)
    metrics: Mapping[str, Metric]

    listed = False

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        observed = read_splits(Path(self.observed), self.splits)
        rows = (
            self._row(_observation(split, example, stored))
            for split in self.splits
            for example, stored in zip(split.examples, observed[split.name], strict=True)
        )
        write_splits(folder, self.splits, rows)

    def read(self, folder: Path) -> dict[str, Rows]:
        return read_splits(folder, self.splits)

    def add_to(self, result: Result, folder: Path) -> None:
        if role := role_of(self.label.removeprefix("score_")):
            result.add_examples(role, self.read(folder), self.splits, list(self.metrics))

    def _row(self, seen: Observation) -> dict[str, Any]:
        example, ratio = seen.example, self.metrics.get("truth_ratio")
        row = {
            "question": example.question or example.prefix,
            "answer": example.answer,
            "generation": seen.generation,
            "loss": seen.loss,
            "paraphrase_loss": seen.paraphrase_loss,
            "wrong_losses": seen.wrong_losses,
            "log_likelihoods": seen.log_likelihoods,
            "tokens": len(seen.log_probs),
            "text_loss": -fmean(seen.log_probs)
            if example.is_plain_text and seen.log_probs and not example.prefix
            else None,
            "log_truth_ratio": (ratio if isinstance(ratio, TruthRatio) else TruthRatio()).log_ratio(seen),
        }
        for name, metric in self.metrics.items():
            value = metric(seen)
            if name in row or name == "row":
                raise RunError(f"the metric name '{name}' is taken by a column of the per-example rows")
            if value is not None and not math.isfinite(value):
                raise RunError(f"the metric '{name}' gave {value}")
            row[name] = None if value is None else float(value)
        return row


@dataclass(frozen=True)
class ReferenceJob(ObserveJob):
    """Observes the model whose losses `mia_reference` subtracts from the other models'."""

    def add_to(self, result: Result, folder: Path) -> None:
        observed = self.read(folder)
        for split in self.splits:
            pairs = zip(split.examples, observed[split.name], strict=True)
            result.reference[split.name] = [{"mia_loss": Loss()(_observation(split, *pair))} for pair in pairs]


def _observation(split: Split, example: Example, stored: Mapping[str, Any]) -> Observation:
    fields = {name: value for name, value in stored.items() if name not in ("row", "answer")}
    return Observation(split.kind, replace(example, answer=stored["answer"]), membership=split.membership, **fields)
