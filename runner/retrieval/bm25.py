"""Okapi BM25 over the words of question and answer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.records import Corpus, Example
from runner.retrieval.retriever import Gradients, Retriever, text
from runner.words import words

if TYPE_CHECKING:
    from numpy import ndarray


@dataclass(frozen=True, kw_only=True)
class BM25(Retriever):
    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        import numpy as np
        from rank_bm25 import BM25Okapi

        index = BM25Okapi([_words(row) for row in corpus.rows])
        return np.stack([index.get_scores(_words(query)) for query in corpus.queries])


def _words(example: Example) -> list[str]:
    return words(text(example)) or text(example).split()
