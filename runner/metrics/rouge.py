"""ROUGE-L of the generation against the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import ClassVar, Literal

import regex
lazy from nltk.stem.porter import PorterStemmer
lazy from rouge_score.rouge_scorer import RougeScorer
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
    tokenize: Callable[[str], list[str]] = _ascii_words
    if OTHER_SCRIPT.search(answer) or not _ascii_words(answer):
        tokenize = _any_words if _any_words(answer) else str.split
    scorer = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=tokenize))
    return float(getattr(scorer.score(answer, generation)["rougeL"], measure))


def _ascii_words(text: str) -> list[str]:
    return tokenize(text, _stemmer())


def _any_words(text: str) -> list[str]:
    return [part for word in words(text) for part in (_ascii_words(word) if word.isascii() else [word])]


@cache
def _stemmer() -> SimpleNamespace:
    return SimpleNamespace(stem=cache(PorterStemmer().stem))
