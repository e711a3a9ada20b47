"""The job that trains a model: fine-tuning, unlearning or relearning."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runner.losses.term import Term
from runner.records import Example
from runner.train.training import CURVES, VALIDATION, Recipe, Training
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.train.loop import train

__all__ = ["CURVES", "VALIDATION", "Recipe", "TrainJob"]


@dataclass(frozen=True)
class TrainJob(Training):
    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        """The sets, and the rows that terms make of them."""
        texts = {f"{name} set": rows for name, rows in {**self.data, **self.watched}.items()}
        for name, term in self.terms.items():
            if type(term).examples is not Term.examples:
                made = (row for batch in self.batches() for draw in batch for row in term.examples(draw))
                texts[f"{name} term"] = tuple(dict.fromkeys(made))
        return texts

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        train(self, folder, group, engine)
