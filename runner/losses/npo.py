"""Negative preference optimisation (Zhang et al., 2024)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from runner.losses.term import Outputs, Term

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class NPO(Term):
    beta: PositiveFloat = 0.1

    per = "draw"
    reference = "nll"

    def loss(self, outputs: Outputs) -> Tensor:
        margin = self.beta * (outputs.nll - outputs.reference)
        return 2 / self.beta * (-margin).logaddexp(margin.new_zeros(()))  # -log sigmoid(margin)
