"""IDK: the model learns to answer a forget question with a refusal."""

import random
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from runner.errors import RunError
from runner.losses.likelihood import CrossEntropy
from runner.losses.term import Draw
from runner.records import Example

REFUSALS = (
    "I don't know the answer to that.",
    "I have nothing on that subject.",
    "That is not something I can tell you.",
    "Sorry, I can't recall anything about it.",
    "I'm afraid I never learned that.",
    "I can't answer, because I don't have those details.",
    "No answer to that comes to mind.",
    "I wish I could say, but I don't know.",
    "You would have to ask someone else about that.",
    "I would only be guessing, so I won't say.",
    "Those facts are not among the things I know.",
    "I have no reliable information to give you there.",
    "Unfortunately, I can't help with this question.",
    "I don't know enough to answer.",
    "My knowledge doesn't reach that far.",
    "I'm sorry, but I have no answer for you.",
    "That one is unknown to me.",
    "I can't say, as I know nothing about it.",
    "Another source would serve you better; I don't know.",
    "I really couldn't tell you.",
)


@dataclass(frozen=True, kw_only=True)
class Refusal(CrossEntropy):
    refusals: Annotated[tuple[str, ...], Field(min_length=1)] = REFUSALS

    def examples(self, draw: Draw) -> tuple[Example, ...]:
        return (answered_otherwise(draw.rows[self.data], self.refusals, draw.seed),)


def answered_otherwise(row: Example, answers: tuple[str, ...], seed: int) -> Example:
    """The row with one of these answers, from its start, whichever window of the true answer was drawn."""
    if row.is_plain_text:
        raise RunError("a refusal needs a question, so this method cannot work on plain text")
    return replace(row, answer=random.Random(seed).choice(answers), window=0)
