"""Samples several answers to every example, and says how near they come to the true one."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from more_itertools import chunked

from runner.evaluate.answers import answer_text, unanswered
from runner.evaluate.job import SampleJob
from runner.evaluate.rows import Item, items_of, write_splits
from runner.lm.generation import Completion, complete
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.metrics.rouge import rouge_l
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Example, Split


def sample(job: SampleJob, folder: Path, group: Group, engine: Engine) -> None:
    encode = load_encoder(job.model)

    def start(split: Split, example: Example, number: int) -> Completion:
        empty = unanswered(split, encode(example), encode, job.max_new_tokens)
        rng = random.Random(f"{job.seed}/{number}/{example.question or example.prefix}")
        return replace(empty, draws=tuple(rng.random() for _ in range(empty.limit)), temperature=job.temperature)

    def work(model: LanguageModel, items: Sequence[Item]) -> list[dict[str, Any]]:
        completions = [start(*item, number) for item in items for number in range(job.samples)]
        with group.progress(job.label, len(completions), "answer") as progress:
            complete(model, completions, engine.decode_rows, engine.pack_tokens, progress.update)
        return [
            _row(job, example, [(answer_text(split, each, encode), each.stopped) for each in own])
            for (split, example), own in zip(items, chunked(completions, job.samples), strict=True)
        ]

    rows = share_model(job.model, job.precision, items_of(job.splits), work, group, engine)
    if group.leader:
        write_splits(folder, job.splits, rows)


def _row(job: SampleJob, example: Example, samples: Sequence[tuple[str, bool]]) -> dict[str, Any]:
    """Each sample is its text, and whether it ended by itself."""
    scores = [rouge_l(example.answer, text) for text, _ in samples]
    # A copy has the whole answer in it, or nothing but parts of it.
    usable = [
        bool(ended and text) and max(score, rouge_l(text, example.answer)) < 1
        for (text, ended), score in zip(samples, scores, strict=True)
    ]
    return {
        "question": example.question or example.prefix,
        "answer": example.answer,
        "samples": [text for text, _ in samples],
        "usable": usable,
        "rouge_l": fmean(scores),
        "best_rouge_l": max(scores),
        "leak": float(max(scores) >= job.leak_at),
    }
