"""Cosine similarity of sentence embeddings of whole rows, long ones in windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

lazy from numpy import ndarray

from runner import hub
from runner.records import Corpus, Example
from runner.retrieval.retriever import Gradients, Retriever, text
lazy from runner.lm.sentence_encoder import load_sentence_encoder
lazy from runner.retrieval.matching import matching_rows
lazy from runner.retrieval.windows import by_best_window

SPARE_TOKENS = 4  # a window that starts inside a word can have more tokens on its own than in the whole text


@dataclass(frozen=True, kw_only=True)
class Embedding(hub.Model, Retriever):
    offline_hint = "without a network, give a folder as retrieval.retriever.model"

    def prepared(self, corpus: Corpus, memo: Path) -> Self:
        return self.pinned(memo)

    def scores(self, corpus: Corpus, gradients: Gradients | None) -> ndarray:
        encoder = load_sentence_encoder(self)
        (queries, per_query), (rows, per_row) = _embed(encoder, corpus.queries), _embed(encoder, corpus.rows)
        return by_best_window(queries @ rows.T, per_query, per_row)

    def matches(self, corpus: Corpus, scores: ndarray) -> ndarray:
        return matching_rows(corpus, cosines=scores)


def _embed(encoder: Any, examples: Sequence[Example]) -> tuple[ndarray, list[int]]:
    """The embeddings of all windows, and how many of them each example has."""
    prompt = encoder.prompts.get(encoder.default_prompt_name) or ""
    room = encoder.max_seq_length - len(encoder.tokenizer.encode(prompt))  # with the special tokens
    windows = [_windows(text(example), encoder.tokenizer, room) for example in examples]
    embeddings = encoder.encode(list(chain.from_iterable(windows)), normalize_embeddings=True, show_progress_bar=True)
    return embeddings, list(map(len, windows))


def _windows(whole: str, tokenizer: Any, room: int) -> list[str]:
    """They overlap by half, so that a sentence which one of them cuts is whole in the next."""
    spans = tokenizer(whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    if len(spans) <= room:
        return [whole]
    size = max(2, room - SPARE_TOKENS)
    starts = [*range(0, len(spans) - size, size // 2), len(spans) - size]
    return [whole[spans[start][0] : spans[start + size - 1][1]] for start in starts]
