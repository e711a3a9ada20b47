"""Negative preference optimisation (Zhang et al., 2024)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from runner.losses.term import Answers, AnswerTerm, preference_loss

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class NPO(AnswerTerm):
    beta: PositiveFloat = 0.1

    reference = "nll"

    def answer_loss(self, answers: Answers) -> Tensor:
        return preference_loss(answers.nll - answers.reference, self.beta)
