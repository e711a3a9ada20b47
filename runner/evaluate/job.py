"""Everything that decides the rows of one model's evaluation."""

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
class EvaluateJob:
    label: str = field(compare=False)
    model: Checkpoint
    splits: tuple[Split, ...]
    metrics: Mapping[str, Metric]
    max_new_tokens: int
    precision: Precision

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {f"{split.name} split": split.examples for split in self.splits}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        from runner.evaluate.observe import evaluate

        evaluate(self, folder, group, engine)
