"""Everything that decides the rows of one model's evaluation, or of its sampled answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.metrics.metric import Metric
from runner.records import Checkpoint, Example, Precision, Split
lazy from runner.evaluate.observe import evaluate
lazy from runner.evaluate.sampling import sample
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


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
        evaluate(self, folder, group, engine)


@dataclass(frozen=True)
class SampleJob(Questioning):
    samples: int
    temperature: float
    seed: int
    leak_at: float = 1.0  # the ROUGE-L from which a sample gives the answer away

    metrics = ("rouge_l", "best_rouge_l", "leak")

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        sample(self, folder, group, engine)
