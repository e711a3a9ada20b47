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
from runner.records import Example, Split, Tokens

Item = tuple[Split, Example]


def evaluate(job: EvaluateJob, folder: Path, group: Group, engine: Engine) -> None:
    def work(model: LanguageModel, items: Sequence[Item]) -> list[dict[str, Any]]:
        return [_row(job, seen) for seen in _observe(job, model, items, group, engine)]

    items = [(split, example) for split in job.splits for example in split.examples]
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

    generates = any(metric.generates for metric in job.metrics.values())
    completions = {
        place: _drafted(job, split, encode(example), encode, scores[encode(example)])
        for place, (split, example) in enumerate(items)
        if generates and split.kind != "holdout" and example.question
    }
    if completions:
        with group.progress(f"{job.label}: generate", len(completions), "answer") as progress:
            complete(model, list(completions.values()), engine.decode_rows, engine.pack_tokens, progress.update)
    return [_observation(*item, encode, scores, completions.get(place)) for place, item in enumerate(items)]


def _drafted(job: EvaluateJob, split: Split, row: Tokens, encode: Encoder, scores: Scores) -> Completion:
    limits = [job.max_new_tokens, split.max_new_tokens, encode.context and encode.context - len(row.prompt)]
    stops = encode.stop_tokens | encode.newlines if split.one_line else encode.stop_tokens
    completion = Completion(row.prompt, min(limit for limit in limits if limit is not None), stops)
    completion.accept_draft(row.answer, scores.predicted)
    return completion


def _observation(
    split: Split, example: Example, encode: Encoder, scores: dict[Tokens, Scores], completion: Completion | None
) -> Observation:
    def loss(answer: str) -> float:
        return -fmean(scores[encode(example, answer)].log_probs)

    row = encode(example)
    content = slice(-1 if row.closed else None)
    options, generation = example.open_ended and example.wrong, None
    if completion:
        text = encode.decode(completion.tokens)
        generation = (
            text.partition("\n")[0] if split.one_line else text
        ).strip()  # a token such as ".\n" stops nothing
    return Observation(
        split.kind,
        example,
        loss=loss(example.answer),
        paraphrase_loss=None if example.paraphrase is None else loss(example.paraphrase),
        wrong_losses=[loss(answer) for answer in example.wrong],
        log_likelihoods=[sum(scores[encode(example, answer)].log_probs) for answer in example.answers if options],
        log_probs=scores[row].log_probs[content],
        correct=[best == token for best, token in zip(scores[row].predicted, row.answer, strict=True)][content],
        standardised=scores[row].standardised[content],
        scored_text=encode.decode(row.answer) if row.truncated else example.answer,
        generation=generation,
        membership=split.membership,
    )


def _row(job: EvaluateJob, seen: Observation) -> dict[str, Any]:
    row = {
        "question": seen.example.question or seen.example.prefix,
        "answer": seen.example.answer,
        "generation": seen.generation,
        "loss": seen.loss,
        "paraphrase_loss": seen.paraphrase_loss,
        "wrong_losses": seen.wrong_losses,
        "log_likelihoods": seen.log_likelihoods,
        "tokens": len(seen.log_probs),
        "text_loss": None if seen.example.question or seen.example.prefix else -fmean(seen.log_probs),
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
