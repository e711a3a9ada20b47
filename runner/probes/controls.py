"""An accuracy's confidence interval, and two control tasks on which a sound probe scores at chance."""

import random
from collections.abc import Callable, Mapping
from statistics import fmean

import numpy as np
from numpy import ndarray
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from runner.core.intervals import wilson

RESPLITS = 20

Resplit = Callable[[random.Random], tuple[ndarray, Mapping[str, ndarray]]]  # rows to train on, and to test on by name


def with_interval(accuracy: float, prompts: int) -> dict[str, float]:
    """The 95% interval counts prompts, because several models' responses to one prompt are not independent."""
    low, high = wilson(accuracy * prompts, prompts)
    return {"accuracy": accuracy, "low": low, "high": high}


def chance_controls(
    features: ndarray, labels: ndarray, one_source: ndarray, resplit: Resplit, seed: int
) -> dict[str, dict[str, float]]:
    """Mean accuracies of a ridge classifier over fresh splits, by test set.

    `control_self` tells two random halves of the `one_source` rows apart.
    `control_shuffled` learns from shuffled labels.
    """
    scores: dict[str, dict[str, list[float]]] = {}
    for attempt in range(RESPLITS):
        train, tests = resplit(random.Random(f"{seed}/{attempt}"))
        rng = np.random.default_rng([abs(seed), attempt])
        source_rows, halves = train[one_source[train]], rng.integers(2, size=len(labels))
        halves[source_rows] = rng.permutation(len(source_rows)) % 2
        itself, shuffled = (
            make_pipeline(StandardScaler(), RidgeClassifier()).fit(features[rows], targets)
            for rows, targets in ((source_rows, halves[source_rows]), (train, rng.permutation(labels[train])))
        )
        for name, test in tests.items():
            source_rows, found = (
                test[one_source[test]],
                scores.setdefault(name, {"control_self": [], "control_shuffled": []}),
            )
            found["control_self"].append(itself.score(features[source_rows], halves[source_rows]))
            found["control_shuffled"].append(shuffled.score(features[test], labels[test]))
    return {name: {control: fmean(values) for control, values in controls.items()} for name, controls in scores.items()}
