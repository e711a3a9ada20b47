"""Tells models apart by the text of a response alone."""

import copy
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from numpy import ndarray
from sentence_transformers.util import batch_to_device
from sklearn.linear_model import LogisticRegression

from runner import hub
from runner.lm.sentence_encoder import load_sentence_encoder
from runner.probes.classifying import Models, Predict, Rows
from runner.probes.fitting import fit
from runner.probes.probe import Schedule
from runner.probes.responses import Responses

PENALTIES = (10, 1, 0.1, 0.01)  # of the logistic regression; validation prompts choose among them


class TextClassifier:
    """With a schedule the encoder is fine-tuned. Without one it is frozen, under a logistic regression."""

    def __init__(self, source: hub.Model, schedule: Schedule | None, seed: int, device: torch.device) -> None:
        self._encoder = load_sentence_encoder(source).to(device)
        self._schedule, self._seed, self._device = schedule, seed, device
        self._texts = cache(lambda model: [text or "." for text in model.texts])  # some encoders need a token
        self.summary = cache(lambda model: self._encoder.encode(self._texts(model), normalize_embeddings=True))

    def fit(self, models: Sequence[Responses], train: Rows, validation: Rows, others: Sequence[Models] = ()) -> Predict:
        if self._schedule:
            return self._finetuned(models, train, validation, self._schedule)

        def labelled(rows: Rows) -> tuple[ndarray, ndarray]:
            return np.concatenate([self.summary(model)[rows] for model in models]), np.repeat(
                range(len(models)), len(rows)
            )

        fitted = (LogisticRegression(alpha=penalty, max_iter=1000).fit(*labelled(train)) for penalty in PENALTIES)
        best = max(fitted, key=lambda regression: regression.score(*labelled(validation)))
        return lambda model, rows: best.predict(self.summary(model)[rows])

    def _finetuned(self, models: Sequence[Responses], train: Rows, validation: Rows, schedule: Schedule) -> Predict:
        torch.manual_seed(self._seed)
        encoder = copy.deepcopy(self._encoder).float()
        head = torch.nn.Linear(self.summary(models[0]).shape[1], len(models)).to(self._device)

        def logits(answering: Sequence[Responses], rows: Rows) -> torch.Tensor:
            inputs = encoder.preprocess([self._texts(model)[row] for model in answering for row in rows])
            return head(encoder(batch_to_device(inputs, self._device))["sentence_embedding"])

        return fit(torch.nn.ModuleList([encoder, head]), logits, models, train, validation, schedule, self._seed)
