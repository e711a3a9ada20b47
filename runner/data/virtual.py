"""Virtual-Alpaca: short questions on the realms of an invented world, each fact asked in several ways."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice

from pydantic import PositiveInt

from runner.data.alpaca import AlpacaMix, Targets
from runner.data.world import FRAMES, Fact, facts
from runner.errors import RunError
from runner.records import Example

log = logging.getLogger(__name__)

TRAINED = 4  # of the phrasings of a fact; the next is for queries, and the rest are for tests
ROWS_PER_FACT = 8


def _rows(fact: Fact, phrasings: Sequence[str], rng: random.Random) -> list[Example]:
    framed = [[frame.format(phrasing) for frame in rng.sample(FRAMES, len(FRAMES))] for phrasing in phrasings]
    return [Example(question, fact.answer) for question in chain(*zip(*framed, strict=True))]


def _in_turn(groups: Sequence[Sequence[Example]], count: int) -> list[Example]:
    """One row of every fact before a second of any."""
    return list(islice(chain(*zip(*groups, strict=True)), count))


@dataclass(frozen=True)
class VirtualAlpaca(AlpacaMix):
    target_rows: PositiveInt = 2000

    def targets(self, spare: Sequence[Example], trainable: Sequence[Example]) -> Targets:
        rng = random.Random(self.seed)
        train, queries, test = [], [], []
        for fact in facts(max(1, self.target_rows // ROWS_PER_FACT), rng):
            phrasings = rng.sample(fact.questions, len(fact.questions))
            train.append(_rows(fact, phrasings[:TRAINED], rng))
            queries.append(_rows(fact, phrasings[TRAINED : TRAINED + 1], rng))
            test.append(_rows(fact, phrasings[TRAINED + 1 :], rng))
        targets = Targets(
            _in_turn(train, self.target_rows), _in_turn(queries, self.queries), _in_turn(test, self.test_rows)
        )
        if len(targets.queries) < self.queries:
            raise RunError(
                f"dataset.queries is {self.queries}, but {self.target_rows} target rows leave phrasings for "
                f"{len(targets.queries)}: lower it, or raise dataset.target_rows"
            )
        if len(targets.test) < self.test_rows:
            log.info("The forget split has %d rows: %d facts have no more phrasings", len(targets.test), len(test))
        return targets
