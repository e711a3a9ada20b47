"""Membership-inference scores. A higher score means that the model finds the text less familiar."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, ClassVar

from pydantic import Field

from runner.metrics.metric import Observation

Row = dict[str, Any]

REFERENCE = "mia_reference"


@dataclass(frozen=True)
class Loss:
    per_zlib_byte: bool = False

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        if not (seen.membership and seen.log_probs):
            return None
        # A passage is cut from a longer text, so the model is not asked to predict its end.
        loss = -fmean(seen.log_probs) if seen.example.is_plain_text else seen.loss
        return loss / len(zlib.compress(seen.scored_text.encode())) if self.per_zlib_byte else loss


@dataclass(frozen=True)
class MinK:
    """Min-K (Shi et al., 2024), and with `standardised` Min-K++ (Zhang et al., 2025)."""

    share: Annotated[float, Field(gt=0, le=1)] = 0.4
    standardised: bool = False

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        if not (seen.membership and seen.log_probs):
            return None
        values: Sequence[float] = seen.standardised if self.standardised else seen.log_probs
        return -fmean(sorted(values)[: max(1, int(self.share * len(values)))])


@dataclass(frozen=True)
class GradientNorm:
    """Costs a backward pass per row."""

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        return seen.gradient_norm


def add_reference_scores(rows: Mapping[str, Sequence[Row]], reference: Mapping[str, Sequence[Row]]) -> None:
    """The loss less a reference model's. Both are by split."""
    for split in rows.keys() & reference.keys():
        if len(rows[split]) == len(reference[split]):
            for row, other in zip(rows[split], reference[split], strict=True):
                if row.get("mia_loss") is not None and other.get("mia_loss") is not None:
                    row[REFERENCE] = row["mia_loss"] - other["mia_loss"]
