"""Scores and generates for every example, and applies the metrics."""

import math
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from runner.errors import RunError
from runner.evaluate.job import EvaluateJob
from runner.files import write_jsonl
from runner.lm.generation import Completion, complete
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.scoring import Scores, score
from runner.lm.tokens import Encoder
from runner.metrics.likelihood import TruthRatio
from runner.metrics.metric import Observation
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Example, Tokens

Item = tuple[str, Example]  # with the kind of its split


def evaluate(job: EvaluateJob, folder: Path, group: Group, engine: Engine) -> None:
    def work(model: LanguageModel, items: Sequence[Item]) -> list[dict[str, Any]]:
        return [_row(job, seen) for seen in _observe(job, model, items, group, engine)]

    items = [(split.kind, example) for split in job.splits for example in split.examples]
    rows = iter(share_model(job.model, job.precision, items, work, group, engine))
    if group.leader:
        for split in job.splits:
            own = islice(rows, len(split.examples))
            write_jsonl(folder / f"{split.name}.jsonl", ({"row": index, **row} for index, row in enumerate(own)))


def _observe(
    job: EvaluateJob, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine
) -> list[Observation]:
    encode = load_encoder(job.model)
    rows = list(dict.fromkeys(encode(example, answer) for _, example in items for answer in example.answers))
    with group.progress(f"{job.label}: score", len(rows), "answer") as progress:
        scores = dict(zip(rows, score(model, rows, engine.pack_tokens, progress.update), strict=True))

    completions = {}
    if any(metric.generates for metric in job.metrics.values()):
        for row in (encode(example) for kind, example in items if kind != "holdout" and example.question):
            room = encode.context - len(row.prompt) if encode.context else job.max_new_tokens
            completions[row] = Completion(row.prompt, min(job.max_new_tokens, room), encode.stop_tokens)
            completions[row].accept_draft(row.answer, scores[row].predicted)
        with group.progress(f"{job.label}: generate", len(completions), "answer") as progress:
            complete(model, list(completions.values()), engine.decode_rows, engine.pack_tokens, progress.update)

    return [
        _observation(kind, example, encode, scores, None if kind == "holdout" else completions.get(encode(example)))
        for kind, example in items
    ]


def _observation(
    kind: str, example: Example, encode: Encoder, scores: dict[Tokens, Scores], completion: Completion | None
) -> Observation:
    def loss(answer: str) -> float:
        return -fmean(scores[encode(example, answer)].log_probs)

    row = encode(example)
    content = slice(None if row.truncated else -1)
    return Observation(
        kind,
        example,
        loss=loss(example.answer),
        paraphrase_loss=None if example.paraphrase is None else loss(example.paraphrase),
        wrong_losses=[loss(answer) for answer in example.wrong],
        log_probs=scores[row].log_probs[content],
        correct=[best == token for best, token in zip(scores[row].predicted, row.answer, strict=True)][content],
        generation=None if completion is None else encode.decode(completion.tokens).strip(),
    )


def _row(job: EvaluateJob, seen: Observation) -> dict[str, Any]:
    row = {
        "question": seen.example.question,
        "answer": seen.example.answer,
        "generation": seen.generation,
        "loss": seen.loss,
        "paraphrase_loss": seen.paraphrase_loss,
        "wrong_losses": seen.wrong_losses,
        "log_truth_ratio": TruthRatio().log_ratio(seen),
    }
    for name, metric in job.metrics.items():
        value = metric(seen)
        if name in row or name == "row":
            raise RunError(f"the metric name '{name}' is taken by a column of the per-example rows")
        if value is not None and not math.isfinite(value):
            raise RunError(f"the metric '{name}' gave {value}")
        row[name] = None if value is None else float(value)
    return row
