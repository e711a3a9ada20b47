"""What a retriever is given, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pydantic import PositiveInt
lazy from numpy import ndarray

from runner.records import Corpus, Example


@dataclass(frozen=True)
class Sketch:
    size: PositiveInt
    normalize_tensors: bool
    seed: int


@dataclass(frozen=True)
class Gradients:
    """The folders of the sketches of a corpus's rows and of its queries."""

    rows: str = field(compare=False)
    queries: str = field(compare=False)
    content: str


@dataclass(frozen=True, kw_only=True)
class Retriever:
    sketch: Sketch | None = None  # set by those that need gradients

    def prepared(self, corpus: Corpus, memo: Path) -> Self:
        """Called before any weights load, to refuse a corpus or to pin an outside input."""
        return self

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        """[queries, rows], higher meaning more to blame. One row may stand for all queries."""
        raise NotImplementedError

    def matches(self, corpus: Corpus, scores: ndarray) -> ndarray | None:
        """[queries, rows] of booleans: the rows that may be forgotten. None if this retriever only ranks."""
        return None


def text(example: Example) -> str:
    """What a retriever searches: every turn of a conversation, and all of a document."""
    return example.text
