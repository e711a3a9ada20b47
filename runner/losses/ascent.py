"""Gradient ascent: the forget term of GA, GD and GA_KLR."""

from dataclasses import dataclass

lazy from torch import Tensor

from runner.losses.term import Outputs, Term


@dataclass(frozen=True, kw_only=True)
class Ascent(Term):
    def loss(self, outputs: Outputs) -> Tensor:
        return -outputs.token_nll
