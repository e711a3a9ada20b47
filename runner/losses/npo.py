"""Negative preference optimisation (Zhang et al., 2024)."""

from dataclasses import dataclass

from pydantic import PositiveFloat
lazy from torch import Tensor

from runner.losses.term import Answers, AnswerTerm


@dataclass(frozen=True, kw_only=True)
class NPO(AnswerTerm):
    beta: PositiveFloat = 0.1

    reference = "nll"

    def answer_loss(self, answers: Answers) -> Tensor:
        return preference_loss(answers.nll - answers.reference, self.beta)


def preference_loss(margin: Tensor, beta: float) -> Tensor:
    return 2 / beta * (-beta * margin).logaddexp(margin.new_zeros(()))  # -log sigmoid(beta margin)
