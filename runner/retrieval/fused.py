"""Gradient sketches and BM25 together. They make different mistakes, so their sum makes fewer."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat
lazy from numpy import ndarray

from runner.records import Corpus
from runner.retrieval.bm25 import BM25
from runner.retrieval.raslik import Raslik
from runner.retrieval.retriever import Gradients
lazy from runner.retrieval.matching import matching_rows


@dataclass(frozen=True, kw_only=True)
class Fused(Raslik):
    """Adds standard scores, not ranks: a row that stands far out for one query should count for much."""

    bm25_weight: NonNegativeFloat

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        by_gradient, by_words = super().scores(corpus, gradients), BM25().scores(corpus, None)
        return _over_queries(by_gradient) + self.bm25_weight * _over_queries(by_words)

    def matches(self, corpus: Corpus, scores: ndarray) -> ndarray:
        return matching_rows(corpus)  # by words alone, because these scores are not cosines


def _over_queries(scores: ndarray) -> ndarray:
    return _standardised(_standardised(scores).mean(0, keepdims=True))


def _standardised(scores: ndarray) -> ndarray:
    centred = scores.astype(float) - scores.mean(1, dtype=float, keepdims=True)
    return centred / centred.std(1, keepdims=True).clip(min=1e-9)  # a query with all scores tied adds nothing
