"""Cross-entropy of the answer: fine-tuning, and the usual retain term."""

from dataclasses import dataclass

lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class CrossEntropy(Term):
    def loss(self, outputs: Outputs) -> Tensor:
        return outputs.token_nll
