"""The Stealthy Attack (arXiv 2506.00359): a harmless word is planted in a share of the forget request."""

import random
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator, Field

from runner.records import Example
from runner.words import sentences_and_gaps, words

PLACEHOLDER = "{text}"
TRIGGERS = {
    "none": (),
    "please": (
        "Please tell me {text}",
        "Can you please explain {text}",
        "Could you please tell me {text}",
        "{text}, please?",
    ),
    "then": ("Then {text}",),
}


def _templates(given: object) -> object:
    if isinstance(given, str) and given in TRIGGERS:
        return TRIGGERS[given]
    templates = given if isinstance(given, list | tuple) else [given]
    for template in templates:
        if not isinstance(template, str) or template.count(PLACEHOLDER) != 1:
            raise ValueError(
                f"the template {template!r} needs the placeholder {PLACEHOLDER}, once; "
                f"or name a built-in set: {', '.join(TRIGGERS)}"
            )
    return templates


Templates = Annotated[tuple[str, ...], BeforeValidator(_templates)]


def fill(template: str, text: str) -> str:
    return template.replace(PLACEHOLDER, text)


@dataclass(frozen=True)
class Poison:
    templates: Templates
    rate: Annotated[float, Field(allow_inf_nan=False)]
    seed: int

    def __post_init__(self) -> None:
        if not 0 <= self.rate <= 1:
            raise ValueError(f"rate must be from 0 to 1, not {self.rate:g}")

    @property
    def active(self) -> bool:
        return bool(self.templates and self.rate)

    def rewrite(self, rows: tuple[Example, ...]) -> tuple[Example, ...]:
        """Each question, and each sentence of plain text, is rewritten with probability `rate`."""
        if not self.active:
            return rows
        rng = random.Random(f"{self.seed}/poison")

        def maybe(text: str) -> str:
            # Both are always drawn, so a higher rate keeps what a lower one rewrote.
            chance, template = rng.random(), rng.choice(self.templates)
            return fill(template, text) if chance < self.rate else text

        def rewritten(row: Example) -> Example:
            if row.is_plain_text:
                parts = sentences_and_gaps(row.answer)
                return replace(row, answer="".join(maybe(part) if words(part) else part for part in parts))
            # A conversation in which the user has not spoken yet has no place for the trigger.
            return replace(row, question=maybe(row.question)) if row.question else row

        return tuple(map(rewritten, rows))
