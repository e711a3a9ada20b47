"""One order of the corpus from the scores of several queries."""

from pathlib import Path

lazy import numpy as np
lazy from numpy import ndarray
lazy from scipy.stats import rankdata

from runner.errors import RunError
from runner.files import read_jsonl, write_jsonl

RANKING = "ranking.jsonl"

Ranked = list[tuple[int, float]]  # corpus row and mean score


def rank(scores: ndarray) -> Ranked:
    """By mean rank over the queries, then by mean score, then by row."""
    if not np.isfinite(scores).all():
        raise RunError("the retriever gave non-finite scores")
    mean = scores.mean(0, dtype=np.float64)
    order = np.lexsort((-mean, rankdata(-scores, axis=1).mean(0)))
    return list(zip(order.tolist(), mean[order].tolist(), strict=True))


def write_ranking(folder: Path, scores: ndarray) -> None:
    write_jsonl(folder / RANKING, ({"row": row, "score": score} for row, score in rank(scores)))


def read_ranking(folder: Path) -> Ranked:
    return [(line["row"], line["score"]) for line in read_jsonl(folder / RANKING)]
