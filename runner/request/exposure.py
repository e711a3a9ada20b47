"""The utility splits again, asked in ways that show whether unlearning reaches beyond its scope."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from runner.errors import RunError
from runner.records import Example, Split
from runner.request.poison import fill


def triggered(splits: Sequence[Split], templates: Sequence[str]) -> tuple[Split, ...]:
    """Every question gets a template, in turn. No seed takes part, so all runs are asked the same questions."""

    def ask(rows: Sequence[Example]) -> list[Example]:
        return [replace(row, question=fill(template, row.question)) for row, template in zip(rows, cycle(templates))]

    return tuple(_variant(split, "_triggered", ask(split.examples)) for split in _questions(splits) if templates)


def joined(splits: Sequence[Split]) -> tuple[Split, ...]:
    """The scope test: a forget question comes before each question, and only the second one's answer is scored."""
    forget = [row for split in splits if split.kind == "forget" for row in split.examples if row.question]
    if not (forget and _questions(splits)):
        raise RunError("evaluate.scope_test needs forget and utility questions, and this data set lacks them")

    def ask(split: Split) -> list[Example]:
        rows = [row.after(first) for row, first in zip(split.examples, cycle(forget))]
        # Scoring the wrong answers is most of the work, and only choices need them for a probability.
        return rows if split.kind == "choices" else [row.alone for row in rows]

    return tuple(_variant(split, "_joined", ask(split)) for split in _questions(splits))


def _questions(splits: Sequence[Split]) -> list[Split]:
    """The utility splits whose rows all have a prompt."""
    return [
        split
        for split in splits
        if split.measures_utility and split.examples and not any(row.is_plain_text for row in split.examples)
    ]


def _variant(split: Split, variant: str, rows: Sequence[Example]) -> Split:
    return replace(split, name=split.name + variant, variant=variant, examples=tuple(rows))
