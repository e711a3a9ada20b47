"""Primal-dual unlearning (Entesari et al., 2025): flattens the forget logits, under a bound on the retain loss."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, NonNegativeInt
lazy from torch import Tensor

from runner.losses.likelihood import CrossEntropy
from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class LogitMargin(Term):
    def loss(self, outputs: Outputs) -> Tensor:
        return (outputs.logits.amax(-1) - outputs.logits.mean(-1)).square()


@dataclass(frozen=True, kw_only=True)
class BoundedCrossEntropy(CrossEntropy):
    """Its weight is the dual variable: it rises while the loss is above `epsilon`, and falls while it is below."""

    epsilon: NonNegativeFloat = 0.3
    step: NonNegativeFloat = 5.0
    warmup_epochs: NonNegativeInt = 5

    def next_weight(self, weight: float, value: float, epoch: int) -> float:
        return weight if epoch < self.warmup_epochs else max(0.0, weight + self.step * (value - self.epsilon))
