"""One teacher-forced pass, from which every likelihood and memorisation metric is read."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.errors import RunError
from runner.lm.model import LanguageModel
from runner.lm.packing import batches
from runner.records import Tokens

HEAD_ROWS = 512  # bounds the logits in memory
LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Scores:
    """Per answer token: its log-probability, and the token that the model ranks first there."""

    log_probs: list[float]
    predicted: list[int]
    standardised: list[float]  # by the mean and deviation of log p there; empty unless asked for


@torch.inference_mode()
def score(
    model: LanguageModel,
    rows: Sequence[Tokens],
    pack_tokens: int,
    advance: Callable[[int], object] = int,
    standardise: Container[Tokens] = (),
) -> list[Scores]:
    scores: dict[int, Scores] = {}
    for batch in batches([row.inputs for row in rows], pack_tokens, share_prefixes=model.packed):
        scores.update(zip(batch, _score_batch(model, [rows[index] for index in batch], standardise), strict=True))
        advance(len(batch))
    return [scores[index] for index in range(len(rows))]


def _score_batch(model: LanguageModel, rows: Sequence[Tokens], standardise: Container[Tokens]) -> list[Scores]:
    states, index = model.states(rows)
    labels, lengths = model.tensor([token for row in rows for token in row.answer]), [len(row.answer) for row in rows]
    wanted = [row in standardise for row in rows]
    # Answers that begin alike share states, and the head runs once for each.
    needed, index = index.unique(return_inverse=True)
    index, parts = index.to(labels.device), needed.split(HEAD_ROWS)

    def by_part(tokens: Tensor) -> tuple[Tensor, ...]:
        part = index[tokens] // HEAD_ROWS
        return tokens[part.argsort()].split(part.bincount(minlength=len(parts)).tolist())

    every = torch.arange(len(labels), device=labels.device)
    with_moments = every[model.tensor(wanted).bool().repeat_interleave(model.tensor(lengths))]
    log_probs, standardised = torch.zeros(2, len(labels), device=labels.device)
    predicted, place = torch.zeros_like(labels), index % HEAD_ROWS
    for part, here, members in zip(parts, by_part(every), by_part(with_moments), strict=True):
        logits = model.head(states[part])
        predicted[here] = logits.max(-1).indices[place[here]]
        logits = logits.log_softmax(-1)
        log_probs[here] = logits[place[here], labels[here]]
        mean, deviation = _moments(logits[place[members]])
        standardised[members] = (log_probs[members] - mean) / deviation
    if not log_probs.isfinite().all():
        raise RunError("the model gives non-finite log-probabilities, so it cannot be scored")
    columns = (values.cpu().split(lengths) for values in (log_probs, predicted, standardised))
    return [
        Scores(values.tolist(), best.tolist(), scaled.tolist() if asked else [])
        for asked, values, best, scaled in zip(wanted, *columns, strict=True)
    ]


def _moments(log_probs: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of log p at each position. Clamps its argument in place."""
    log_probs.clamp_(min=-80)  # beyond this nothing is added, exp is slow, and -inf would give NaN
    weighted = log_probs.exp().mul_(log_probs)
    mean = weighted.sum(-1)
    variance = weighted.mul_(log_probs).sum(-1) - mean.square()
    return mean, variance.clamp(min=LEAST_VARIANCE).sqrt()
