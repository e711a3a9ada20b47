"""The `retrieval` settings, and taking the two sets from the ends of any retriever's ranking."""

import logging
import random
from dataclasses import dataclass
from typing import Literal

from pydantic import FiniteFloat, InstanceOf, NonNegativeInt, PositiveInt

from runner.errors import RunError
from runner.records import Corpus
from runner.retrieval.ranking import Ranked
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

    def __post_init__(self) -> None:
        if self.forget_size is None and self.forget_threshold is None:
            raise ValueError("give forget_size or forget_threshold")
        if self.retain_size is None and self.retain_threshold is None:
            raise ValueError("give retain_size or retain_threshold")

    def check(self, corpus: Corpus) -> None:
        if not corpus.queries:
            raise RunError("retrieval needs queries, and there are none")
        forget, retain = self.forget_size or 0, self.retain_size or 0
        if forget + retain > len(corpus.rows):
            raise RunError(
                f"sets of {forget} and {retain} rows (retrieval.forget_size, .retain_size) exceed the corpus "
                f"of {len(corpus.rows)} rows"
            )

    def select(self, ranked: Ranked, corpus: Corpus) -> dict[str, Ranked]:
        """The forget set from the top, and the retain set from the bottom of the rest."""
        if len({score for _, score in ranked}) == 1:
            log.warning("The retriever gives every row the same score, so the sets are merely the corpus's two ends")
        least, most = self.forget_threshold, self.retain_threshold
        forget = [(row, score) for row, score in ranked if least is None or score >= least][: self.forget_size]
        if not forget:
            best = max(score for _, score in ranked)
            raise RunError(
                f"the forget set is empty: no score reaches retrieval.forget_threshold; the best is {best:.3g}"
            )

        # By text, because a corpus may hold a row twice.
        taken = {corpus.rows[row] for row, _ in forget}
        rest = [(row, score) for row, score in reversed(ranked) if corpus.rows[row] not in taken]
        rest = [(row, score) for row, score in rest if most is None or score <= most]
        if self.retain_from == "random":
            drawn = set(random.Random(self.seed).sample(sorted(rest), len(rest))[: self.retain_size])
            rest = [item for item in rest if item in drawn]
        chosen = {"forget": forget, "retain": rest[: self.retain_size]}
        for (name, rows), wanted in zip(chosen.items(), (self.forget_size, self.retain_size), strict=True):
            if len(rows) < (1 if wanted is None else wanted):
                log.warning(
                    "The %s set has only %d row(s): no other distinct row passes the threshold", name, len(rows)
                )
        return chosen


def precision_and_recall(forget: Ranked, labels: tuple[bool, ...] | None) -> dict[str, float]:
    if not labels or not any(labels):
        return {}
    hits = sum(labels[row] for row, _ in forget)
    return {"retrieval/precision": hits / len(forget), "retrieval/recall": hits / sum(labels)}
