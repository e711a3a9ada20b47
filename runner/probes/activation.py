"""Tells models apart by what their heads read: the final norm's output at every token of a response."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from runner.probes.classifying import Models, Predict, Rows
from runner.probes.fitting import fit
from runner.probes.probe import Schedule
from runner.probes.responses import Responses

BLOCK_ROWS = 64  # in memory at a time


class ActivationClassifier:
    def __init__(
        self, widths: Sequence[int], dropout: float, schedule: Schedule, seed: int, device: torch.device
    ) -> None:
        self._widths, self._dropout, self._schedule, self._seed, self._device = widths, dropout, schedule, seed, device
        self.summary = cache(lambda model: np.stack([row.mean(0, dtype=np.float32) for row in model.array("final")]))

    def fit(self, models: Models, train: Rows, validation: Rows, others: Sequence[Models] = ()) -> Predict:
        groups = dict.fromkeys(map(tuple, [models, *others]))
        _, tokens, width = min(model.array("final").shape for group in groups for model in group)

        def read(model: Responses, rows: Rows) -> Tensor:
            """Wider models are averaged down to the narrowest: [rows, tokens x width]."""
            values = torch.from_numpy(model.rows("final", rows)).to(self._device).float()
            return nn.functional.adaptive_avg_pool1d(values, width).flatten(1)

        # Each group of models is standardised separately, without labels. With another group's mean and
        # deviation, the offset between the models would hide any trace.
        scales: dict[Responses, tuple[Tensor, Tensor]] = {}
        for group in groups:
            starts = range(0, len(train), BLOCK_ROWS)
            blocks = (read(model, train[start : start + BLOCK_ROWS]).double() for model in group for start in starts)
            sums = sum((torch.stack([block.sum(0), block.square().sum(0)]) for block in blocks), torch.tensor(0))
            mean, square = sums / (len(train) * len(group))
            scales |= dict.fromkeys(group, (mean.float(), (square - mean.square()).clamp(min=1e-8).sqrt().float()))

        torch.manual_seed(self._seed)
        sizes, network = [tokens * width, *self._widths], nn.Sequential()
        for inputs, outputs in pairwise(sizes):
            network.extend([nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(self._dropout)])
        network.append(nn.Linear(sizes[-1], len(models))).to(self._device)

        def logits(answering: Sequence[Responses], rows: Rows) -> Tensor:
            return network(
                torch.cat([(read(model, rows) - scales[model][0]) / scales[model][1] for model in answering])
            )

        return fit(network, logits, models, train, validation, self._schedule, self._seed)
