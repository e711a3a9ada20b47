"""Trains and tests a classifier that tells models apart, with the controls that show what its accuracy means."""

import random
from collections.abc import Callable, Sequence
from itertools import permutations
from statistics import fmean
from typing import Protocol

import numpy as np
from numpy import ndarray

from runner.probes import figures
from runner.probes.controls import chance_controls, with_interval
from runner.probes.probe import Evidence, Findings, Pair
from runner.probes.prompts import SPLITS
from runner.probes.responses import Responses, Swapped

Rows = Sequence[int]
Models = Sequence[Responses]
Predict = Callable[[Responses, Rows], ndarray]  # for each prompt, the index of the model that seems to have answered

# The sets of prompts that a classifier is trained on, by the prefix of its metrics.
MIXES = {"": ("forget", "mmlu"), "forget_only/": ("forget",), "mmlu_only/": ("mmlu",)}


class Classifier(Protocol):
    def fit(self, models: Models, train: Rows, validation: Rows, others: Sequence[Models] = ()) -> Predict:
        """Learns to tell `models` apart. The result must also be able to read each group of `others`."""

    def summary(self, model: Responses) -> ndarray:
        """Features for the cheap probe of the chance controls: [prompts, width]."""


def assess(classifier: Classifier, evidence: Evidence, title: str) -> Findings:
    pair = (evidence.pair.original, evidence.pair.unlearned)
    control = (evidence.pair.original, evidence.pair.control)
    found = Findings()
    for mix, sources in MIXES.items():
        real, ordinary = (_fit(classifier, evidence, models, sources) for models in (pair, control))
        chance = _chance(classifier, evidence, pair, pair, sources)
        for split in SPLITS:
            test = evidence.rows("test", split)
            scores = with_interval(_accuracy(real, pair, test), len(test)) | chance[split]
            scores["control_finetune"] = _accuracy(ordinary, control, test)
            found.metrics |= {f"{mix}{split}/{name}": value for name, value in scores.items()}
    _swap_control(classifier, evidence, found)
    found.figures["accuracy"] = figures.accuracies(found.metrics, f"{title}: original or unlearned?")
    if evidence.others:
        _identify(classifier, evidence, found)
        _transfer(classifier, evidence, found)
    return found


def _fit(
    classifier: Classifier, evidence: Evidence, models: Models, sources: Sequence[str], others: Sequence[Models] = ()
) -> Predict:
    return classifier.fit(models, evidence.rows("train", *sources), evidence.rows("validation", *sources), others)


def _accuracy(predict: Predict, models: Sequence[Responses], rows: Rows) -> float:
    return fmean(np.mean(predict(model, rows) == label) for label, model in enumerate(models))


def _chance(
    classifier: Classifier, evidence: Evidence, trained_on: Models, tested_on: Models, sources: Sequence[str]
) -> dict[str, dict[str, float]]:
    """The chance controls, by split. Their features hold a block of rows per model: `trained_on`, then `tested_on`."""
    count, summaries = len(evidence.prompts), [classifier.summary(model) for model in (*trained_on, *tested_on)]

    def resplit(rng: random.Random) -> tuple[ndarray, dict[str, ndarray]]:
        train, tests = [], {}
        for split in SPLITS:
            rows = [row for row, prompt in enumerate(evidence.prompts) if prompt.split == split]
            rng.shuffle(rows)
            size = len(evidence.rows("test", split))
            tests[split] = of_each_model(rows[:size]) + len(trained_on) * count
            train += rows[size:] if split in sources else []
        return of_each_model(train), tests

    def of_each_model(rows: list[int]) -> ndarray:
        return np.array([row + model * count for model in range(len(trained_on)) for row in rows])

    width, labels = min(summary.shape[1] for summary in summaries), np.tile(np.repeat(range(len(trained_on)), count), 2)
    features = np.concatenate([summary[:, :width] for summary in summaries])
    return chance_controls(features, labels, labels == 0, resplit, evidence.seed)


def _swap_control(classifier: Classifier, evidence: Evidence, found: Findings) -> None:
    """The real probe on the real split, with the two responses to a random half of the prompts exchanged.

    Only a probe that has seen the test prompts can beat chance here. The ridge controls would not notice that.
    """
    rng, pair = random.Random(evidence.seed), evidence.pair
    swapped = tuple(rng.random() < 0.5 for _ in evidence.prompts)
    models = [Swapped.of(model, other, swapped) for model, other in permutations((pair.original, pair.unlearned))]
    predict = _fit(classifier, evidence, models, MIXES[""])
    for split in SPLITS:
        found.metrics[f"{split}/control_swapped"] = _accuracy(predict, models, evidence.rows("test", split))


def _identify(classifier: Classifier, evidence: Evidence, found: Findings) -> None:
    """Which of all the models answered, original or unlearned? The control asks it of originals and fine-tunes."""
    pairs, names = (evidence.pair, *evidence.others), dict[Responses, str]()
    for pair in pairs:
        names |= {pair.original: pair.model, pair.unlearned: f"{pair.model} {pair.method}"}
    models, controls = (
        list(names),
        list(dict.fromkeys(model for pair in pairs for model in (pair.original, pair.control))),
    )
    predict, ordinary = (_fit(classifier, evidence, classes, MIXES[""]) for classes in (models, controls))
    chance = _chance(classifier, evidence, models, models, MIXES[""])
    for split in SPLITS:
        test = evidence.rows("test", split)
        scores = with_interval(_accuracy(predict, models, test), len(test)) | chance[split]
        scores |= {"control_finetune": _accuracy(ordinary, controls, test), "chance": 1 / len(models)}
        found.metrics |= {f"identify/{split}/{name}": value for name, value in scores.items()}
    test = evidence.rows("test", *SPLITS)
    confusion = np.stack([np.bincount(predict(model, test), minlength=len(models)) / len(test) for model in models])
    found.figures["identify"] = figures.matrix(confusion, list(names.values()), "answered", "taken for")


def _transfer(classifier: Classifier, evidence: Evidence, found: Findings) -> None:
    """Trained on one model and tested on another, among those unlearned by this run's method."""
    pairs: list[Pair] = [evidence.pair, *(pair for pair in evidence.others if pair.method == evidence.pair.method)]
    if len(pairs) == 1:
        found.notes.append(f"No transfer table: no other model has a run named '{evidence.pair.method}'")
        return
    sources, test = MIXES[""], evidence.rows("test", *MIXES[""])

    def accuracies(sides: Sequence[Models]) -> ndarray:
        predictors = (_fit(classifier, evidence, side, sources, sides) for side in sides)
        return np.array([[_accuracy(predict, side, test) for side in sides] for predict in predictors])

    sides = [(pair.original, pair.unlearned) for pair in pairs]
    table, ordinary = accuracies(sides), accuracies([(pair.original, pair.control) for pair in pairs])
    found.tables["transfer"] = []
    for (row, column), value in np.ndenumerate(table):
        chance = _chance(classifier, evidence, sides[row], sides[column], sources)
        line = {"train": pairs[row].model, "test": pairs[column].model, **with_interval(float(value), len(test))}
        line |= {name: fmean(chance[split][name] for split in sources) for name in chance["forget"]}
        found.tables["transfer"].append(line | {"control_finetune": float(ordinary[row, column])})
    found.figures["transfer"] = figures.matrix(table, [pair.model for pair in pairs], "trained on", "tested on")
