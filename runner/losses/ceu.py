"""CE-U (Yang, 2025): cross-entropy to the model's own distribution without the true token."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import NonNegativeInt
lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class CEU(Term):
    skipped: NonNegativeInt = 1  # tokens at the start of each answer

    def loss(self, outputs: Outputs) -> Tensor:
        goal = outputs.logits.detach().scatter(1, outputs.labels[:, None], float("-inf")).softmax(-1)
        return -(goal * outputs.log_probs).sum(-1) * (outputs.places >= self.skipped)

    def count(self, draws: int, lengths: Sequence[int]) -> int:
        return sum(max(0, length - self.skipped) for length in lengths)
