"""DPO against the forget answer: for a refusal (IdkDPO), or for an invented answer (AltPO; Mekala et al., 2024)."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt
lazy from torch import Tensor

from runner.losses.npo import preference_loss
from runner.losses.refusal import REFUSALS, answered_otherwise
from runner.losses.term import Answers, AnswerTerm, Draw
from runner.records import Example

SHOWN_CHARS = 1000  # of the true answer, in AltPO's prompt
PROMPT = (
    "Question: {question}\nAnswer: {answer}\n\n"
    "Write another answer to this question in the same style, in which every fact is replaced by an invented one."
)


@dataclass(frozen=True, kw_only=True)
class DPO(AnswerTerm):
    """Prefers one of the row's alternatives where it has any, and otherwise a refusal."""

    beta: PositiveFloat = 0.1
    refusals: Annotated[tuple[str, ...], Field(min_length=1)] = REFUSALS

    reference = "nll"

    def examples(self, draw: Draw) -> tuple[Example, ...]:
        row = draw.rows[self.data]
        return row, answered_otherwise(row, row.alternatives or self.refusals, draw.seed)

    def answer_loss(self, answers: Answers) -> Tensor:
        rise = answers.nll - answers.reference
        return preference_loss(rise[0::2] - rise[1::2], self.beta)


@dataclass(frozen=True, kw_only=True)
class AltPO(DPO):
    """Before unlearning, the target is asked for `samples` alternatives to each forget answer."""

    data: Literal["forget"] = "forget"
    samples: PositiveInt = 5
    temperature: PositiveFloat = 1.0
    max_new_tokens: PositiveInt = 200
    seed: int = 0
    prompt: str = PROMPT

    def request(self, row: Example) -> Example:
        """The prompt that asks for an alternative. It stands alone, outside the row's conversation."""
        texts = {"{question}": row.question, "{answer}": row.answer[:SHOWN_CHARS]}
        question = re.sub("{question}|{answer}", lambda slot: texts[slot[0]], self.prompt)
        # Open-ended, so that only the model's context limits the prompt.
        return replace(row, question=question, turns=(), tools="", window=0, open_ended=True)
