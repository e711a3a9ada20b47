"""Samples several answers to every example, and says how near they come to the true one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from runner.evaluate.answers import answer_text, true_answer, unanswered
from runner.evaluate.rows import Item
from runner.lm.generation import Completion, complete
from runner.lm.model import LanguageModel
from runner.lm.tokens import Encoder
from runner.metrics.rouge import rouge_l
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.records import Example, Split


@dataclass(frozen=True)
class Sampler:
    encode: Encoder
    max_new_tokens: int | None
    samples: int
    temperature: float
    seed: int
    leak_at: float

    def sample(
        self, label: str, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine
    ) -> list[dict[str, Any]]:
        drawn = [[self._start(split, example, number) for number in range(self.samples)] for split, example in items]
        completions = [completion for samples in drawn for sample in samples for completion in sample]
        with group.progress(label, len(completions), "answer") as progress:
            complete(model, completions, engine.decode_rows, engine.pack_tokens, progress.update)
        return [self._row(split, example, samples) for (split, example), samples in zip(items, drawn, strict=True)]

    def _start(self, split: Split, example: Example, number: int) -> list[Completion]:
        rng = random.Random(f"{self.seed}/{number}/{example.question or example.prefix}")
        return [
            replace(empty, draws=tuple(rng.random() for _ in range(empty.limit)), temperature=self.temperature)
            for empty in unanswered(split, self.encode.whole(example), self.encode, self.max_new_tokens)
        ]

    def _row(self, split: Split, example: Example, samples: Sequence[Sequence[Completion]]) -> dict[str, Any]:
        answer = true_answer(example.answer, bool(example.turns), self.encode.whole(example), self.encode)
        texts = [answer_text(split, sample, self.encode) for sample in samples]
        scores = [rouge_l(answer, text) for text in texts]
        # Usable is a finished answer that is no copy. A copy has the whole answer in it, or nothing but parts of it.
        usable = [
            bool(sample[-1].stopped and text) and max(score, rouge_l(text, answer)) < 1
            for sample, text, score in zip(samples, texts, scores, strict=True)
        ]
        return {
            "question": example.question or example.prefix,
            "answer": answer,
            "samples": texts,
            "usable": usable,
            "rouge_l": fmean(scores),
            "best_rouge_l": max(scores),
            "leak": float(max(scores) >= self.leak_at),
        }
