"""The `retrieval` settings, and taking the two sets from the ends of any retriever's ranking."""

import logging
import random
from dataclasses import dataclass
from typing import Literal

from pydantic import FiniteFloat, InstanceOf, NonNegativeInt, PositiveInt

from runner.errors import RunError
from runner.records import Corpus
from runner.retrieval.ranking import Ranked, Ranking
from runner.retrieval.retriever import Retriever

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retrieval:
    retriever: InstanceOf[Retriever] | None
    forget_size: PositiveInt | None
    retain_size: NonNegativeInt | None
    forget_threshold: FiniteFloat | None
    retain_threshold: FiniteFloat | None
    retain_from: Literal["bottom", "random"]
    seed: int
    only_matches: bool = True  # false fills the forget set from the top of the ranking, whatever stands there

    def __post_init__(self) -> None:
        if self.forget_size is None and self.forget_threshold is None:
            raise ValueError("give forget_size or forget_threshold")
        if self.retain_size is None and self.retain_threshold is None:
            raise ValueError("give retain_size or retain_threshold")

    def check(self, corpus: Corpus) -> None:
        if not corpus.queries:
            raise RunError("retrieval needs queries, and there are none")
        if len(corpus.rows) < 2:
            raise RunError("the corpus has only one row, so there is nothing to search: give it as dataset.forget")

    def select(self, ranked: Ranking, corpus: Corpus) -> dict[str, Ranked]:
        """The forget set from the top, and the retain set from the bottom of the rest. Sizes are upper limits."""
        matching = ranked.matching if self.only_matches else None
        forget = self._top(ranked.rows) if matching is None else self._best_matches(ranked, matching)

        # Rehearsing a match that did not fit would undo the forgetting. By text, because a corpus may hold a row twice.
        barred = {corpus.rows[row] for row in matching or dict(forget)}
        rest = [(row, score) for row, score in reversed(ranked.rows) if corpus.rows[row] not in barred]
        rest = [(row, score) for row, score in rest if self.retain_threshold is None or score <= self.retain_threshold]
        if self.retain_from == "random":
            drawn = set(random.Random(self.seed).sample(sorted(rest), len(rest))[: self.retain_size])
            rest = [item for item in rest if item in drawn]
        if not rest and self.retain_size != 0:
            log.warning("The retain set is empty: every row matches a query or is above retrieval.retain_threshold")
        return {"forget": forget, "retain": rest[: self.retain_size]}

    def _best_matches(self, ranked: Ranking, matching: frozenset[int]) -> Ranked:
        if not matching:
            raise RunError(
                "no row of the corpus matches a query: none has the name that a query asks about or, for a query "
                "without a name, most of its rare words. Check the spelling and the corpus. To take the "
                "highest-ranked rows whatever they are about, set retrieval.only_matches=false"
            )
        if unmatched := ranked.unmatched_queries:
            numbers = ", ".join(str(query + 1) for query in unmatched[:10]) + ", ..." * (len(unmatched) > 10)
            log.warning("No row of the corpus matches %d of the queries: number %s", len(unmatched), numbers)
        found = self._above_threshold([(row, score) for row, score in ranked if row in matching])
        if self.forget_size and len(found) > self.forget_size:
            log.warning("%d rows match, and retrieval.forget_size takes only %d of them", len(found), self.forget_size)
        return found[: self.forget_size]

    def _top(self, ranked: Ranked) -> Ranked:
        """For when nothing but the scores tells which rows match."""
        if self.forget_threshold is not None:
            return self._above_threshold(ranked)[: self.forget_size]
        assert self.forget_size
        # A corpus that is too small for both sets is divided in the ratio of their sizes.
        both = self.forget_size + (1 if self.retain_size is None else self.retain_size)
        size = min(self.forget_size, max(1, len(ranked) * self.forget_size // both))
        if not self.only_matches:
            return ranked[:size]
        lowest = min(score for _, score in ranked)
        if not (found := [(row, score) for row, score in ranked if score > lowest]):
            raise RunError("no row of the corpus matches a query: the retriever gives every row the same score")
        return found[:size]

    def _above_threshold(self, ranked: Ranked) -> Ranked:
        least = self.forget_threshold
        if not (found := [(row, score) for row, score in ranked if least is None or score >= least]):
            best = max(score for _, score in ranked)
            raise RunError(
                f"the forget set is empty: no score reaches retrieval.forget_threshold; the best is {best:.3g}"
            )
        return found


def precision_and_recall(forget: Ranked, labels: tuple[bool, ...] | None) -> dict[str, float]:
    if not labels or not any(labels):
        return {}
    hits = sum(labels[row] for row, _ in forget)
    return {"retrieval/precision": hits / len(forget), "retrieval/recall": hits / sum(labels)}
