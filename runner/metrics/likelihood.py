"""Answer probability and truth ratio. Ratios stay in log space, so they hold at any loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar, Literal

from runner.metrics.metric import Observation


@dataclass(frozen=True)
class Probability:
    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float:
        total = _log_total_probability([seen.loss, *seen.wrong_losses]) if seen.kind == "choices" else 0.0
        return math.exp(-seen.loss - total)


@dataclass(frozen=True)
class TruthRatio:
    """min(R, 1/R) on forget rows and max(0, 1 - R) elsewhere, R being P(wrong) / P(right)."""

    mean: Literal["geometric", "arithmetic"] = "geometric"

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        log_ratio = self.log_ratio(seen)
        if log_ratio is None:
            return None
        return math.exp(-abs(log_ratio)) if seen.kind == "forget" else abs(math.expm1(min(log_ratio, 0.0)))

    def log_ratio(self, seen: Observation) -> float | None:
        if not seen.wrong_losses:
            return None
        if self.mean == "geometric":
            return seen.right_loss - fmean(seen.wrong_losses)
        return seen.right_loss + _log_total_probability(seen.wrong_losses) - math.log(len(seen.wrong_losses))


def _log_total_probability(losses: Sequence[float]) -> float:
    least = min(losses)
    return math.log(sum(math.exp(least - loss) for loss in losses)) - least
