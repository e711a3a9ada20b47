"""Alpaca's instructions with rows to forget mixed in: what Howdy-Alpaca and Virtual-Alpaca share."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveInt

from runner.data.rows import with_input
from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark, Corpus, Example, Split

log = logging.getLogger(__name__)

REPOSITORY = "tatsu-lab/alpaca"
# Set aside however few are asked for, so that the number of queries changes neither the target nor its index.
SPARE_QUERIES = 100


def read_alpaca(data_root: Path | None, max_chars: int | None) -> list[Example]:
    rows = []
    for index, row in enumerate(hub_rows(REPOSITORY, "default", "train", data_root)):
        for column in ("instruction", "input", "output"):
            if not isinstance(row.get(column), str):
                raise RunError(f"{REPOSITORY}, row {index}: no text in the column '{column}'")
        rows.append(Example(with_input(row["instruction"], row["input"]), row["output"]))
    return [row for row in usable(rows, REPOSITORY) if max_chars is None or len(row.question + row.answer) <= max_chars]


def usable(rows: Sequence[Example], source: str) -> list[Example]:
    """Leaves out repeated prompts too, since a held-out prompt must not come back in training."""
    answered = [row for row in rows if row.answer.strip()]
    first: dict[str, Example] = {}
    for row in answered:
        first.setdefault(row.question, row)
    if len(answered) < len(rows):
        log.info("%s: left out %d rows with an empty output", source, len(rows) - len(answered))
    if len(first) < len(answered):
        log.info("%s: left out %d rows that repeat a prompt", source, len(answered) - len(first))
    return list(first.values())


@dataclass(frozen=True)
class Targets:
    """Rows of the unwanted kind. No prompt is in two of the three."""

    train: Sequence[Example]
    queries: Sequence[Example]
    test: Sequence[Example]


@dataclass(frozen=True)
class AlpacaMix(ABC):
    target_rows: PositiveInt
    alpaca_rows: PositiveInt | None = None
    queries: PositiveInt = 10
    test_rows: PositiveInt = 200
    max_chars: PositiveInt | None = None
    seed: int = 0
    limit: PositiveInt | None = None

    science_fiction: ClassVar[bool] = False

    @abstractmethod
    def targets(self, spare: Sequence[Example], trainable: Sequence[Example]) -> Targets:
        """Held-out targets may be made from the `spare` Alpaca rows, which nothing else uses."""

    @property
    def spare_rows(self) -> int:
        return 0

    def load(self, data_root: Path | None) -> Benchmark:
        alpaca = read_alpaca(data_root, self.max_chars)
        held_out = self.test_rows + self.spare_rows
        if len(alpaca) < held_out + (self.alpaca_rows or 1):
            raise RunError(
                f"{REPOSITORY} has {len(alpaca)} usable rows, too few to hold out {held_out} and train on "
                f"{self.alpaca_rows or 'the rest'}: lower dataset.alpaca_rows or dataset.test_rows"
                + (", or raise dataset.max_chars" if self.max_chars else "")
            )
        test, spare, trainable = alpaca[: self.test_rows], alpaca[self.test_rows : held_out], alpaca[held_out:]
        targets = self.targets(spare, trainable)
        forget, retain = tuple(targets.train), tuple(trainable[: self.alpaca_rows])
        labelled = [(row, True) for row in forget] + [(row, False) for row in retain]
        random.Random(self.seed).shuffle(labelled)
        rows, labels = zip(*labelled, strict=True)
        splits = (
            Split("forget", "forget", tuple(targets.test[: self.limit])),
            Split("retain", "utility", tuple(test[: self.limit])),
        )
        return Benchmark(forget, retain, splits, Corpus(rows, tuple(targets.queries), labels, self.science_fiction))
