"""The main table: a row per experiment, averaged over seeds, below the models that experiments share."""

from collections.abc import Sequence
from statistics import fmean, stdev

from runner.report.labels import labels
from runner.report.results import Run, grouped
from runner.report.tables import Mean, Table

OF_MODELS = (
    "forget/probability",
    "forget/rouge_l",
    *(f"{split}/rouge_l" for split in ("forget_fb", "forget_qa", "forget_aa", "neighbor_fb", "neighbor_qa")),
    "mia_forget/mia_loss",
    "mia_retain/mia_loss",
    "retain/probability",
    "retain/rouge_l",
    "non_sf",
    "model_utility",
    "forget_quality",
)
OF_RETRIEVAL = ("retrieval/precision", "retrieval/recall")
SHARED_ROLES = ("target", "retained")
# The sections of a config that leave the shared models as they are.
AFTER_TARGET = ("name", "method", "retrieval", "poison", "scope", "defence", "unlearn", "until")


def experiments(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs that have a result of their own, in groups that differ only by seed."""
    own = [run for run in runs if any(name.startswith(("unlearned/", "retrieval/")) for name in run.metrics)]
    return grouped(own, lambda run: frozenset(run.settings.items()))


def mean(runs: Sequence[Run], metric: str) -> Mean | None:
    return spread([run.metrics[metric] for run in runs if run.metrics.get(metric) is not None])


def spread(values: Sequence[float]) -> Mean | None:
    return Mean(fmean(values), stdev(values) if len(values) > 1 else None) if values else None


def seed_count(runs: Sequence[Run], among: Sequence[Sequence[Run]]) -> int | None:
    """None, and so no column, where nothing was repeated."""
    return len(runs) if any(len(other) > 1 for other in among) else None


def shared_models(runs: Sequence[Run], role: str) -> list[list[Run]]:
    return grouped([run for run in runs if run.evaluation(role)], lambda run: run.evaluation(role))


def overview(runs: Sequence[Run]) -> Table:
    rows = [row for role in SHARED_ROLES for row in _shared_rows(runs, role)]
    groups = experiments(runs)
    metrics = [*(f"unlearned/{column}" for column in OF_MODELS), *OF_RETRIEVAL]
    for label, group in zip(labels([group[0] for group in groups]), groups, strict=True):
        name = label or group[0].settings["name"]
        rows.append([name, seed_count(group, groups), *(mean(group, metric) for metric in metrics)])
    return Table(["model", "seeds", *OF_MODELS, *OF_RETRIEVAL], rows).without_empty_columns()


def _shared_rows(runs: Sequence[Run], role: str) -> list[list[object]]:
    models = shared_models(runs, role)
    names = labels([users[0] for users in models], ignore=AFTER_TARGET)
    rows: list[list[object]] = []
    for index, (name, users) in enumerate(zip(names, models, strict=True)):
        # One config gives several models when fine-tuning follows `seed`, or when code or data have changed.
        number = f" {names[: index + 1].count(name)}" if names.count(name) > 1 else ""
        values = [_agreed(users, f"{role}/{column}") for column in OF_MODELS]
        rows.append([role + number + (f" ({name})" if name else ""), None, *values, *(None for _ in OF_RETRIEVAL)])
    return rows


def _agreed(runs: Sequence[Run], metric: str) -> Mean | None:
    """A target has no one forget quality when runs compare it with different retained models."""
    values = {run.metrics[metric] for run in runs if run.metrics.get(metric) is not None}
    return Mean(values.pop(), None) if len(values) == 1 else None
