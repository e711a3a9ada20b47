"""Trains a probe's network, reading a batch at a time, and keeps the epoch that is best on the validation prompts."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from runner.probes.classifying import Predict, Rows
from runner.probes.probe import Schedule
from runner.probes.responses import Responses

Logits = Callable[[Sequence[Responses], Rows], Tensor]  # for each model in turn, on those prompts


def fit(
    network: torch.nn.Module,
    logits: Logits,
    models: Sequence[Responses],
    train: Rows,
    validation: Rows,
    schedule: Schedule,
    seed: int,
) -> Predict:
    size = max(1, schedule.batch_size // len(models))  # in prompts, each of which gives a row per model

    @torch.no_grad()
    def outputs(model: Responses, rows: Rows) -> Tensor:
        network.eval()
        return torch.cat([logits([model], rows[start : start + size]) for start in range(0, len(rows), size)]).cpu()

    optimizer, rng = torch.optim.AdamW(network.parameters(), schedule.lr, fused=True), random.Random(seed)
    best, kept = -1.0, {}
    for _ in range(schedule.epochs):
        network.train()
        order = rng.sample(train, len(train))
        for batch in (order[start : start + size] for start in range(0, len(order), size)):
            values = logits(models, batch)
            labels = torch.arange(len(models), device=values.device).repeat_interleave(len(batch))
            torch.nn.functional.cross_entropy(values, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        right = sum(int((outputs(model, validation).argmax(1) == label).sum()) for label, model in enumerate(models))
        if right >= best:
            best, kept = right, {name: value.to("cpu", copy=True) for name, value in network.state_dict().items()}
    network.load_state_dict(kept)

    def predict(model: Responses, rows: Rows) -> ndarray:
        return np.asarray(outputs(model, rows).argmax(1))

    return predict
