"""Tells models apart by what their heads read: the final norm's output at every token of a response."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from runner.probes.classifying import Predict, Rows
from runner.probes.fitting import fit
from runner.probes.probe import Schedule
from runner.probes.responses import Responses

BLOCK_ROWS = 64  # in memory at a time


class ActivationClassifier:
    def __init__(
        self, widths: Sequence[int], dropout: float, schedule: Schedule, seed: int, device: torch.device
    ) -> None:
        self._widths, self._dropout, self._schedule, self._seed, self._device = widths, dropout, schedule, seed, device
        self._final = cache(lambda model: model.array("final"))

    def summary(self, model: Responses) -> ndarray:
        return np.stack([row.mean(0, dtype=np.float32) for row in self._final(model)])

    def fit(self, models: Sequence[Responses], train: Rows, validation: Rows, tested: Sequence[Responses]) -> Predict:
        width = min(self._final(model).shape[2] for model in tested)

        def read(own: Sequence[Responses], rows: Rows) -> Tensor:
            """Wider models are averaged down to the narrowest: [rows, tokens x width]."""
            parts = (torch.from_numpy(self._final(model)[list(rows)]).to(self._device).float() for model in own)
            return torch.cat([nn.functional.adaptive_avg_pool1d(part, width).flatten(1) for part in parts])

        blocks = (
            read(models, train[start : start + BLOCK_ROWS]).double() for start in range(0, len(train), BLOCK_ROWS)
        )
        sums = sum((torch.stack([block.sum(0), block.square().sum(0)]) for block in blocks), torch.tensor(0))
        mean, square = sums / (len(train) * len(models))
        mean, deviation = mean.float(), (square - mean.square()).clamp(min=1e-8).sqrt().float()

        torch.manual_seed(self._seed)
        sizes, network = [len(mean), *self._widths], nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            network.extend([nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(self._dropout)])
        network.append(nn.Linear(sizes[-1], len(models))).to(self._device)

        def logits(own: Sequence[Responses], rows: Rows) -> Tensor:
            return network((read(own, rows) - mean) / deviation)

        return fit(network, logits, models, train, validation, self._schedule, self._seed)
