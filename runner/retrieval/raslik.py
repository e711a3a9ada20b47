"""RASLIK: the cosine between a query's gradient and each training row's, estimated from their sketches."""

from dataclasses import dataclass

lazy from numpy import ndarray

from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever, Sketch
lazy from runner.retrieval.index import open_index, scan


@dataclass(frozen=True, kw_only=True)
class Raslik(Retriever):
    """The sketch of -q is minus that of q, so the bottom of this one ranking is the antipodal search."""

    sketch: Sketch

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        assert gradients is not None
        return scan(open_index(gradients.rows), open_index(gradients.queries))
