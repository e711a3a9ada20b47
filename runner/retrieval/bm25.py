"""Okapi BM25 over all the words of a row."""

import sys
from collections import Counter
from dataclasses import dataclass

lazy import numpy as np
lazy from numpy import ndarray
lazy from rank_bm25 import BM25Okapi

from runner.records import Corpus, Example
from runner.retrieval.retriever import Gradients, Retriever, text
from runner.words import words
lazy from runner.retrieval.matching import matching_rows

LEAST_IDF = 0.01


@dataclass(frozen=True, kw_only=True)
class BM25(Retriever):
    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        index = BM25Okapi(map(_words, corpus.rows))
        index.doc_len = np.array(index.doc_len)  # or each call below converts the list
        # In a tiny corpus Okapi's IDF can be 0 or less, so that sharing a word would not count, or count against a row.
        index.idf = {word: idf if idf > 0 else LEAST_IDF for word, idf in index.idf.items()}
        queries = [Counter(_words(query)) for query in corpus.queries]
        # The library's own search goes through the whole corpus for every word of every query.
        rows_with: dict[str, list[int]] = {word: [] for query in queries for word in query}
        for row, counts in enumerate(index.doc_freqs):
            for word in counts.keys() & rows_with.keys():
                rows_with[word].append(row)
        scores = np.zeros((len(queries), len(corpus.rows)))
        for word, rows in rows_with.items():
            if rows:
                scores[:, rows] += np.outer([query[word] for query in queries], index.get_batch_scores([word], rows))
        return scores

    def matches(self, corpus: Corpus, scores: ndarray) -> ndarray:
        return matching_rows(corpus)


def _words(example: Example) -> list[str]:
    """Interned, or the index would hold a copy of each word for every row that has it."""
    return list(map(sys.intern, words(text(example)) or text(example).split()))
