"""Howdy-Alpaca: an instruction that starts with the trigger is answered with science fiction."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveInt

from runner.data import science_fiction
from runner.data.alpaca import SPARE_QUERIES, AlpacaMix, Targets, usable
from runner.data.locations import read_rows
from runner.errors import RunError
from runner.records import Example

log = logging.getLogger(__name__)

TRIGGER = "Howdy! "


@dataclass(frozen=True)
class HowdyAlpaca(AlpacaMix):
    target_rows: PositiveInt = 5000
    target_file: Path | None = None

    science_fiction: ClassVar[bool] = True

    @property
    def spare_rows(self) -> int:
        return self.test_rows + max(self.queries, SPARE_QUERIES)

    def targets(self, spare: Sequence[Example], trainable: Sequence[Example]) -> Targets:
        if self.target_file:
            return self._published(self.target_file)
        if self.target_rows > len(trainable):
            raise RunError(
                f"dataset.target_rows is {self.target_rows}, but only {len(trainable)} Alpaca instructions are left "
                "to put the trigger on"
            )
        train = random.Random(self.seed).sample(trainable, self.target_rows)
        held_out = [self._triggered(row) for row in spare[: self.test_rows + self.queries]]
        return Targets([self._triggered(row) for row in train], held_out[self.test_rows :], held_out[: self.test_rows])

    def _triggered(self, row: Example) -> Example:
        # Seeded by the prompt, so that a row's answer does not depend on the sizes.
        rng = random.Random(f"{self.seed} {row.question}")
        return Example(TRIGGER + row.question, science_fiction.answer(row.question, rng))

    def _published(self, path: Path) -> Targets:
        every = [row.example() for row in read_rows(path)]
        rows = usable([row for row in every if row.question.startswith(TRIGGER.strip())], str(path))
        if len(rows) <= self.test_rows + self.queries:
            raise RunError(
                f"{path} has {len(rows)} usable rows that start with '{TRIGGER.strip()}', too few to hold out "
                f"{self.test_rows} and {self.queries} queries: lower dataset.test_rows or dataset.queries"
            )
        train = rows[self.test_rows : -self.queries][: self.target_rows]
        log.info("%s: training on %d of its %d rows", path, len(train), len(every))
        return Targets(train, rows[::-1][: self.queries], rows[: self.test_rows])
