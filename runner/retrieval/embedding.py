"""Cosine similarity of sentence embeddings of question and answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

lazy from numpy import ndarray

from runner import hub
from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever, text
lazy from runner.lm.sentence_encoder import load_sentence_encoder


@dataclass(frozen=True, kw_only=True)
class Embedding(hub.Model, Retriever):
    offline_hint = "without a network, give a folder as retrieval.retriever.model"

    def prepared(self, corpus: Corpus, memo: Path) -> Self:
        return self.pinned(memo)

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        encoder = load_sentence_encoder(self)
        queries, rows = (
            encoder.encode([text(example) for example in examples], normalize_embeddings=True, show_progress_bar=True)
            for examples in (corpus.queries, corpus.rows)
        )
        return queries @ rows.T
