"""ROUGE-L of the generation against the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import ClassVar, Literal

import regex
lazy from nltk.stem.porter import PorterStemmer
lazy from rouge_score.tokenize import tokenize

from runner.metrics.metric import Observation
from runner.words import words

Measure = Literal["recall", "fmeasure"]

OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.V1)


@dataclass(frozen=True)
class RougeL:
    measure: Measure = "recall"

    generates: ClassVar[bool] = True

    def __call__(self, seen: Observation) -> float | None:
        return None if seen.generation is None else rouge_l(seen.example.answer, seen.generation, self.measure)


def rouge_l(answer: str, generation: str, measure: Measure = "recall") -> float:
    """As `rouge_score` computes it, except for answers that it cannot read: it sees only a-z and 0-9."""
    split: Callable[[str], list[str]] = _ascii_words
    if OTHER_SCRIPT.search(answer) or not _ascii_words(answer):
        split = _any_words if _any_words(answer) else str.split
    wanted, written = split(answer), split(generation)
    common = _longest_common_subsequence(wanted, written)
    if not common:
        return 0.0
    recall, precision = common / len(wanted), common / len(written)
    return recall if measure == "recall" else 2 * precision * recall / (precision + recall)


def _longest_common_subsequence(one: list[str], other: list[str]) -> int:
    """Its length, with a row of the usual table held in the bits of one integer (Hyyrö, 2004).

    The library fills the whole table in Python, which takes minutes and gigabytes for a long answer.
    """
    places: dict[str, int] = {}
    for place, word in enumerate(one):
        places[word] = places.get(word, 0) | 1 << place
    row = every_place = (1 << len(one)) - 1
    for word in other:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & every_place
    return len(one) - row.bit_count()


def _ascii_words(text: str) -> list[str]:
    return tokenize(text, _stemmer())


def _any_words(text: str) -> list[str]:
    return [part for word in words(text) for part in (_ascii_words(word) if word.isascii() else [word])]


@cache
def _stemmer() -> SimpleNamespace:
    return SimpleNamespace(stem=cache(PorterStemmer().stem))
