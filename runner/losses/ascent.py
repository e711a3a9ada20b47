"""Gradient ascent: the forget term of GA, GD and GA_KLR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.losses.term import Outputs, Term

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Ascent(Term):
    def loss(self, outputs: Outputs) -> Tensor:
        return -outputs.token_nll
