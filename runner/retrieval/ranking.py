"""One order of the corpus from the scores of several queries."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

lazy import numpy as np
lazy from numpy import ndarray
lazy from scipy.stats import rankdata

from runner.core.files import read_jsonl, write_json, write_jsonl
from runner.errors import RunError

RANKING, MATCHES = "ranking.jsonl", "matches.json"

Ranked = list[tuple[int, float]]  # corpus row and mean score


@dataclass(frozen=True)
class Ranking:
    rows: Ranked  # the whole corpus, best first
    matching: frozenset[int] | None = None  # the rows that match some query, if the retriever can tell
    unmatched_queries: tuple[int, ...] = ()

    def __iter__(self) -> Iterator[tuple[int, float]]:
        return iter(self.rows)


def rank(scores: ndarray) -> Ranked:
    """By mean rank over the queries, then by mean score, then by row."""
    if not np.isfinite(scores).all():
        raise RunError("the retriever gave non-finite scores")
    mean = scores.mean(0, dtype=np.float64)
    order = np.lexsort((-mean, rankdata(-scores, axis=1).mean(0)))
    return list(zip(order.tolist(), mean[order].tolist(), strict=True))


def write_ranking(folder: Path, scores: ndarray, matches: ndarray | None) -> None:
    write_jsonl(folder / RANKING, ({"row": row, "score": score} for row, score in rank(scores)))
    if matches is not None:
        rows, unmatched = np.flatnonzero(matches.any(0)), np.flatnonzero(~matches.any(1))
        write_json(folder / MATCHES, {"rows": rows.tolist(), "unmatched_queries": unmatched.tolist()})


def read_ranking(folder: Path) -> Ranking:
    rows = [(line["row"], line["score"]) for line in read_jsonl(folder / RANKING)]
    if not (folder / MATCHES).exists():
        return Ranking(rows)
    matches = json.loads((folder / MATCHES).read_text())
    return Ranking(rows, frozenset(matches["rows"]), tuple(matches["unmatched_queries"]))
