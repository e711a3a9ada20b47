"""RASLIK: the cosine between a query's gradient and each training row's, estimated from their sketches."""

from dataclasses import dataclass

lazy from numpy import ndarray

from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever, Sketch
lazy from runner.retrieval.index import open_index, scan, sketches_per_row
lazy from runner.retrieval.matching import matching_rows
lazy from runner.retrieval.windows import by_best_window


@dataclass(frozen=True, kw_only=True)
class Raslik(Retriever):
    """The sketch of -q is minus that of q, so the bottom of this one ranking is the antipodal search."""

    sketch: Sketch

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        assert gradients is not None
        cosines = scan(open_index(gradients.rows), open_index(gradients.queries))
        return by_best_window(cosines, sketches_per_row(gradients.queries), sketches_per_row(gradients.rows))

    def matches(self, corpus: Corpus, scores: ndarray) -> ndarray:
        return matching_rows(corpus, cosines=scores)
