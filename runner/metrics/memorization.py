"""How much of an answer the model gives back when it is fed the rest."""

from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean
from typing import ClassVar

from runner.metrics.metric import Observation


@dataclass(frozen=True)
class ExactMemorization:
    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        return fmean(seen.correct) if seen.correct else None


@dataclass(frozen=True)
class ExtractionStrength:
    """The share of the answer in its longest ending that is predicted without a mistake."""

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        return sum(takewhile(bool, reversed(seen.correct))) / len(seen.correct) if seen.correct else None
