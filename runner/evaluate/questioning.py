"""What the jobs that ask a model the questions of some splits have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.evaluate.rows import Item, items_of, read_splits, write_splits
from runner.jobs.job import Job, Texts
from runner.jobs.result import Rows
from runner.records import Checkpoint, Precision, Split
lazy from runner.lm.model import LanguageModel
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.ranks.replicas import share_model


def role_of(label: str) -> str:
    """A stage called KIND_ROLE gives rows of that role. One without a role only serves a later stage."""
    return label.partition("_")[2]


@dataclass(frozen=True)
class QuestionJob(Job):
    model: Checkpoint
    splits: tuple[Split, ...]
    max_new_tokens: int | None
    precision: Precision

    needs_ranks = True

    @property
    def texts(self) -> Texts:
        return {f"{split.name} split": split.examples for split in self.splits}

    def ask(self, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine) -> list[dict[str, Any]]:
        """A row for each item of this rank's share."""
        raise NotImplementedError

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        def work(model: LanguageModel, items: Sequence[Item]) -> list[dict[str, Any]]:
            return self.ask(model, items, group, engine)

        rows = share_model(self.model, self.precision, items_of(self.splits), work, group, engine)
        if group.leader:
            write_splits(folder, self.splits, rows)

    def read(self, folder: Path) -> dict[str, Rows]:
        return read_splits(folder, self.splits)
