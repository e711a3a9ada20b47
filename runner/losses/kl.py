"""KL divergence between the model and the target, on answer tokens."""

from dataclasses import dataclass
from typing import Literal

lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class KL(Term):
    """`current_target` is KL(current || target); TOFU's own code uses `target_current`."""

    direction: Literal["current_target", "target_current"] = "current_target"

    reference = "log_probs"

    def loss(self, outputs: Outputs) -> Tensor:
        p, q = outputs.log_probs, outputs.reference
        if self.direction == "target_current":
            p, q = q, p
        return (p.exp() * (p - q)).sum(-1)
