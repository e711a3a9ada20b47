"""The two retrievers that never look at the queries."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Self

lazy import numpy as np
lazy from numpy import ndarray

from runner.errors import RunError
from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever


@dataclass(frozen=True, kw_only=True)
class Random(Retriever):
    seed: int

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        rng = random.Random(f"{self.seed}/retrieval")
        return np.array([[rng.random() for _ in corpus.rows]])


@dataclass(frozen=True, kw_only=True)
class Oracle(Random):
    """Labelled rows score from 1 up and the others below 1, each in random order."""

    def prepared(self, corpus: Corpus, memo: Path) -> Self:
        if not corpus.labels or not any(corpus.labels):
            raise RunError("retrieval=oracle needs a corpus whose rows to forget are labelled")
        return self

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        return super().scores(corpus, gradients) + corpus.labels
