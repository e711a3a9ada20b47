"""UNDIAL (Dong et al., 2024): distils the target's own distribution, with the true token's logit lowered."""

from dataclasses import dataclass

from pydantic import PositiveFloat
lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class Undial(Term):
    beta: PositiveFloat = 10.0

    reference = "log_probs"

    def loss(self, outputs: Outputs) -> Tensor:
        true = outputs.labels[:, None]
        teacher = outputs.reference.scatter(1, true, outputs.reference.gather(1, true) - self.beta).softmax(-1)
        return -(teacher * outputs.log_probs).sum(-1)
