"""Cosine similarity of sentence embeddings of question and answer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from runner import hub
from runner.records import Corpus
from runner.retrieval.retriever import Gradients, Retriever, text

if TYPE_CHECKING:
    from numpy import ndarray

OFFLINE_HINT = "without a network, give a folder as retrieval.retriever.model"


@dataclass(frozen=True, kw_only=True)
class Embedding(Retriever):
    model: str = field(compare=False)
    revision: str | None = "main"
    content: str = ""  # what identifies the model in cache keys

    def prepared(self, corpus: Corpus, memo: Path) -> Self:
        model, revision, content = hub.pin(self.model, self.revision, memo, OFFLINE_HINT, ["**/*"])
        return replace(self, model=model, revision=revision, content=content)

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        from sentence_transformers import SentenceTransformer

        with hub.explained(self.model, "model", OFFLINE_HINT):
            encoder = SentenceTransformer(self.model, revision=self.revision, model_kwargs={"use_safetensors": True})
        queries, rows = (
            encoder.encode([text(example) for example in examples], normalize_embeddings=True, show_progress_bar=True)
            for examples in (corpus.queries, corpus.rows)
        )
        return queries @ rows.T
