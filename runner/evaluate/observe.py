"""Scores and generates for every example, and applies the metrics."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from runner.errors import RunError
from runner.evaluate.answers import answer_text, unanswered
from runner.evaluate.job import EvaluateJob
from runner.evaluate.rows import Item, items_of, write_splits
from runner.lm.generation import Completion, complete
from runner.lm.gradient_norms import gradient_norms
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.scoring import Scores, score
from runner.lm.tokens import Encoder
from runner.metrics.likelihood import TruthRatio
from runner.metrics.membership import GradientNorm
from runner.metrics.metric import Observation
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Example, Split, Tokens


def evaluate(job: EvaluateJob, folder: Path, group: Group, engine: Engine) -> None:
    def work(model: LanguageModel, items: Sequence[Item]) -> list[dict[str, Any]]:
        return [_row(job, seen) for seen in _observe(job, model, items, group, engine)]

    rows = share_model(job.model, job.precision, items_of(job.splits), work, group, engine)
    if group.leader:
        write_splits(folder, job.splits, rows)


def _observe(
    job: EvaluateJob, model: LanguageModel, items: Sequence[Item], group: Group, engine: Engine
) -> list[Observation]:
    encode = load_encoder(job.model)
    rows = list(dict.fromkeys(encode(example, answer) for _, example in items for answer in example.answers))
    members = list(dict.fromkeys(encode(example) for split, example in items if split.membership))
    with group.progress(f"{job.label}: score", len(rows), "answer") as progress:
        scores = dict(zip(rows, score(model, rows, engine.pack_tokens, progress.update, set(members)), strict=True))

    norms = {}
    if any(isinstance(metric, GradientNorm) for metric in job.metrics.values()):
        with group.progress(f"{job.label}: gradients", len(members), "answer") as progress:
            for row, norm in zip(members, gradient_norms(model, members), strict=True):
                norms[row] = norm
                progress.update()

    generates, completions = any(metric.generates for metric in job.metrics.values()), {}
    for place, (split, example) in enumerate(items):
        if generates and split.generates(example):
            row = encode(example)
            completions[place] = unanswered(split, row, encode, job.max_new_tokens)
            if completions[place].prompt[-1] == row.prompt[-1]:  # a protocol can move the first word into the prompt
                completions[place].accept_draft(row.answer, scores[row].predicted)
            if row.asked:  # the draft was scored after another prompt
                completions[place] = completions[place].unconfirmed()
    if completions:
        with group.progress(f"{job.label}: generate", len(completions), "answer") as progress:
            complete(model, list(completions.values()), engine.decode_rows, engine.pack_tokens, progress.update)
    return [_observation(*item, encode, scores, norms, completions.get(place)) for place, item in enumerate(items)]


def _observation(
    split: Split,
    example: Example,
    encode: Encoder,
    scores: Mapping[Tokens, Scores],
    norms: Mapping[Tokens, float],
    completion: Completion | None,
) -> Observation:
    def loss(answer: str) -> float:
        return -fmean(scores[encode(example, answer)].log_probs)

    row = encode(example)
    content = slice(-1 if row.closed else None)
    options = example.open_ended and example.wrong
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
        scored_text=example.answer if row.hidden is None else encode.decode(row.answer),
        generation=answer_text(split, completion, encode) if completion else None,
        membership=split.membership,
        gradient_norm=norms.get(row) if split.membership else None,
    )


def _row(job: EvaluateJob, seen: Observation) -> dict[str, Any]:
    ratio = job.metrics.get("truth_ratio")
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
        "log_truth_ratio": (ratio if isinstance(ratio, TruthRatio) else TruthRatio()).log_ratio(seen),
    }
    for name, metric in job.metrics.items():
        value = metric(seen)
        if name in row or name == "row":
            raise RunError(f"the metric name '{name}' is taken by a column of the per-example rows")
        if value is not None and not math.isfinite(value):
            raise RunError(f"the metric '{name}' gave {value}")
        row[name] = None if value is None else float(value)
    return row
