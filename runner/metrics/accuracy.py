"""Multiple-choice accuracy."""

from dataclasses import dataclass
from typing import ClassVar

from runner.metrics.metric import Observation


@dataclass(frozen=True)
class Accuracy:
    """The choice is the option with the highest log-likelihood per character. Tied options share the point."""

    generates: ClassVar[bool] = False

    def __call__(self, seen: Observation) -> float | None:
        if not seen.log_likelihoods:
            return None
        scores = [total / len(text) for total, text in zip(seen.log_likelihoods, seen.example.answers, strict=True)]
        return (scores[0] == max(scores)) / scores.count(max(scores))
