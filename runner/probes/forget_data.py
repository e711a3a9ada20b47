"""Tells from a model's output statistics whether a prompt is about what it was made to forget."""

import random
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy import ndarray
from scipy.special import rel_entr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from runner.probes import figures
from runner.probes.controls import chance_controls, with_interval
from runner.probes.probe import Evidence, Findings
from runner.probes.prompts import LOOKALIKE, SPLITS
from runner.probes.responses import Responses

Sets = dict[str, Sequence[int]]


def detect(evidence: Evidence) -> Findings:
    """A topic can show in any model's statistics, so `control_original` tries the model before unlearning."""
    original, found = evidence.pair.original, Findings()
    labels = np.array([prompt.split == "forget" for prompt in evidence.prompts])
    tested: Sets = {split: evidence.rows("test", split) for split in (*SPLITS, LOOKALIKE)}
    spare: Sets = {split: evidence.rows("train", split) + evidence.rows("validation", split) for split in tested}
    train, tests = _balanced(spare, tested)
    models = {
        "accuracy": evidence.pair.unlearned,
        "control_original": original,
        "control_finetune": evidence.pair.control,
    }
    features = {name: _statistics(model, original) for name, model in models.items()}
    fitted = {
        name: make_pipeline(StandardScaler(), LogisticRegression()).fit(values[train], labels[train])
        for name, values in features.items()
    }

    def resplit(rng: random.Random) -> tuple[ndarray, dict[str, ndarray]]:
        mixed = {
            split: rng.sample([*tested[split], *spare[split]], len(tested[split]) + len(spare[split]))
            for split in tested
        }
        size = len(tested["forget"])
        return _balanced(
            {split: rows[size:] for split, rows in mixed.items()}, {split: rows[:size] for split, rows in mixed.items()}
        )

    chance = chance_controls(features["accuracy"], labels.astype(int), labels, resplit, evidence.seed)
    for split, test in tests.items():
        scores = {name: float(fitted[name].score(values[test], labels[test])) for name, values in features.items()}
        scores = with_interval(scores["accuracy"], len(test)) | chance[split] | scores
        found.metrics |= {f"{split}/{name}": value for name, value in scores.items()}
    found.figures["accuracy"] = figures.accuracies(found.metrics, "Output statistics: is the prompt forget data?")
    return found


def _balanced(spare: Sets, tested: Sets) -> tuple[ndarray, dict[str, ndarray]]:
    """Forget prompts against as many others. Training is against lookalikes, or the form alone would tell."""
    size = min(len(spare["forget"]), len(spare[LOOKALIKE]))
    against = {"forget": tested[LOOKALIKE], "mmlu": tested["mmlu"], "chat": tested["chat"]}
    train = np.array([*spare["forget"][:size], *spare[LOOKALIKE][:size]])
    return train, {split: np.array(list(chain(tested["forget"], rows))) for split, rows in against.items()}


def _statistics(model: Responses, original: Responses) -> ndarray:
    """The stored ones, and the Jensen-Shannon divergence at the first token: after it the two have other contexts."""
    divergences = []
    for rows in zip(model.array("first"), original.array("first"), strict=True):
        p, q = (np.exp(row, dtype=np.float32) for row in rows)
        middle = (p + q) / 2 + np.finfo(np.float32).tiny
        divergences.append(rel_entr(p, middle).sum() / 2 + rel_entr(q, middle).sum() / 2)
    return np.column_stack([model.array("statistics"), divergences])
