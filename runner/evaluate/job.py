"""Everything that decides the rows of one model's evaluation, or of its sampled answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runner.metrics.metric import Metric
from runner.records import Checkpoint, Example, Precision, Split

if TYPE_CHECKING:
    from runner.ranks.engine import Engine
    from runner.ranks.group import Group


@dataclass(frozen=True)
class Questioning:
    """A stage called KIND_ROLE gives rows of that role."""

    label: str = field(compare=False)
    model: Checkpoint
    splits: tuple[Split, ...]
    max_new_tokens: int
    precision: Precision

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {f"{split.name} split": split.examples for split in self.splits}


@dataclass(frozen=True)
class EvaluateJob(Questioning):
    metrics: Mapping[str, Metric]

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        from runner.evaluate.observe import evaluate

        evaluate(self, folder, group, engine)


@dataclass(frozen=True)
class SampleJob(Questioning):
    samples: int
    temperature: float
    seed: int
    leak_at: float = 1.0  # the ROUGE-L from which a sample gives the answer away

    metrics = ("rouge_l", "best_rouge_l", "leak")

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        from runner.evaluate.sampling import sample

        sample(self, folder, group, engine)
