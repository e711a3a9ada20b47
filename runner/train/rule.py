"""Update rules: how a training step turns the loss terms into the gradient that AdamW follows.

A rule sees the whole global batch and all trainable weights, so it is the same on every engine.
Every rank runs it, and must make the same calls in the same order.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from runner.errors import RunError
lazy from runner.train.vector import Vector


class Step(Protocol):
    """What a rule can do with the batch of one training step."""

    @property
    def terms(self) -> Sequence[str]:
        """The names of the method's loss terms."""

    def gradient(self, terms: str | Iterable[str]) -> Vector:
        """The gradient of the weighted sum of these terms. Each call runs their rows forward and backward."""

    def moved(self, shift: Vector) -> AbstractContextManager[None]:
        """Inside this block, `shift` is added to the weights. After it they are exactly as they were."""


@dataclass(frozen=True, kw_only=True)
class UpdateRule:
    """The usual step: AdamW on the gradient of the weighted sum of all terms."""

    def gradient(self, step: Step) -> Vector:
        """The gradient that the loop clips and gives to AdamW."""
        return step.gradient(step.terms)

    def check(self, term_names: Collection[str]) -> None:
        """Raises a `RunError` if this rule cannot work with a method that has these terms."""


def require_terms(wanted: Iterable[str], term_names: Collection[str]) -> None:
    for name in wanted:
        if name not in term_names:
            raise RunError(f"the update rule needs a term '{name}', but the method's terms are {', '.join(term_names)}")
