"""SimNPO (Fan et al., 2024): NPO on the loss per token, with no reference model."""

from dataclasses import dataclass

from pydantic import FiniteFloat, PositiveFloat
lazy from torch import Tensor

from runner.losses.npo import preference_loss
from runner.losses.term import Answers, AnswerTerm


@dataclass(frozen=True, kw_only=True)
class SimNPO(AnswerTerm):
    beta: PositiveFloat = 4.5
    delta: FiniteFloat = 0.0

    def answer_loss(self, answers: Answers) -> Tensor:
        return preference_loss(answers.nll / answers.lengths - self.delta, self.beta)
