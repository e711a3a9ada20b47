"""RASLIK: the cosine between a query's gradient and each training row's, estimated from their sketches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever, Sketch

if TYPE_CHECKING:
    from numpy import ndarray


@dataclass(frozen=True, kw_only=True)
class Raslik(Retriever):
    """The sketch of -q is minus that of q, so the bottom of this one ranking is the antipodal search."""

    sketch: Sketch

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        from runner.retrieval.index import open_index, scan

        assert gradients is not None
        return scan(open_index(gradients.rows), open_index(gradients.queries))
