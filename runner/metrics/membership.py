"""Membership-inference scores. A higher score means that the model finds the text less familiar."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, ClassVar

from pydantic import Field

from runner.metrics.metric import Observation


@dataclass(frozen=True)
class Loss:
    per_zlib_byte: bool = False

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        if not seen.membership:
            return None
        # A passage is cut from a longer text, so the model is not asked to predict its end.
        loss = seen.loss if seen.example.question else -fmean(seen.log_probs)
        return loss / len(zlib.compress(seen.scored_text.encode())) if self.per_zlib_byte else loss


@dataclass(frozen=True)
class MinK:
    """Min-K (Shi et al., 2024), and with `standardised` Min-K++ (Zhang et al., 2025)."""

    share: Annotated[float, Field(gt=0, le=1)] = 0.4
    standardised: bool = False

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        if not seen.membership:
            return None
        values: Sequence[float] = seen.standardised if self.standardised else seen.log_probs
        return -fmean(sorted(values)[: max(1, int(self.share * len(values)))])
