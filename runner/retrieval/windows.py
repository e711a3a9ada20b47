"""A long text or a conversation is searched in parts. This turns the parts' scores into those of whole rows."""

from collections.abc import Sequence

import numpy as np


def by_best_window(scores: np.ndarray, per_query: Sequence[int], per_row: Sequence[int]) -> np.ndarray:
    """From [query windows, row windows] to [queries, rows], given how many windows each query and row has.

    A row counts by its best window, because one passage is enough to teach a fact. A query's windows are averaged,
    or its "Thanks!" alone would put every polite conversation at the top.
    """
    best = np.maximum.reduceat(scores, _starts(per_row), axis=1)
    return np.add.reduceat(best, _starts(per_query), axis=0) / np.array(per_query, scores.dtype)[:, None]


def _starts(counts: Sequence[int]) -> np.ndarray:
    return np.cumsum(counts) - counts
