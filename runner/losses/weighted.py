"""WGA (Wang et al., 2025) and SatImp (Yang et al., 2025): ascent that eases off on tokens already forgotten."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat
lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class WeightedAscent(Term):
    """A token of probability p counts p^beta (1 - p)^importance. No gradient flows through that weight."""

    beta: NonNegativeFloat = 1.0
    importance: NonNegativeFloat = 0.0

    def loss(self, outputs: Outputs) -> Tensor:
        p = (-outputs.token_nll.detach()).exp()
        return -(p**self.beta) * (1 - p) ** self.importance * outputs.token_nll
