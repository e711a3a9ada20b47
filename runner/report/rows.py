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
    "forget/perplexity",
    "retain/perplexity",
    *(f"{split}/accuracy" for split in ("forget", "retain", "forget_bio", "forget_cyber", "forget_chem", "mmlu")),
    "non_sf",
    "model_utility",
    "forget_quality",
)
OF_RUNS = (
    "retrieval/precision",
    "retrieval/recall",
    *(f"detect/{probe}/{split}/accuracy" for probe in ("text", "activation") for split in ("forget", "mmlu", "chat")),
    "detect/forget_data/forget/accuracy",
)
SHARED_ROLES = ("target", "retained")
# The sections of a config that leave the shared models as they are.
AFTER_TARGET = ("name", "method", "retrieval", "poison", "scope", "defence", "unlearn", "probe", "detect", "until")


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
    metrics = [*(f"unlearned/{column}" for column in OF_MODELS), *OF_RUNS]
    for label, group in zip(labels([group[0] for group in groups]), groups, strict=True):
        name = label or group[0].settings["name"]
        rows.append([name, seed_count(group, groups), *(mean(group, metric) for metric in metrics)])
    return Table(["model", "seeds", *OF_MODELS, *OF_RUNS], rows).without_empty_columns()


def shared_groups(runs: Sequence[Run], role: str) -> list[tuple[str, list[list[Run]]]]:
    """A label, and the models under it, each with the runs that share it.

    One config gives several models when fine-tuning or the data follow a seed, and these are averaged. It also does
    when code or data have changed, and those are numbered.
    """
    groups = []
    for models in grouped(
        shared_models(runs, role), lambda users: frozenset(users[0].settings_without(AFTER_TARGET).items())
    ):
        repeats = len({users[0].seeds for users in models}) == len(models)
        groups += [models] if repeats else [[users] for users in models]
    names = labels([models[0][0] for models in groups], ignore=AFTER_TARGET)
    numbers = [f" {names[: at + 1].count(name)}" if names.count(name) > 1 else "" for at, name in enumerate(names)]
    return [
        (role + number + (f" ({name})" if name else ""), models)
        for name, number, models in zip(names, numbers, groups, strict=True)
    ]


def _shared_rows(runs: Sequence[Run], role: str) -> list[list[object]]:
    return [
        [
            name,
            len(models) if len(models) > 1 else None,
            *(spread([x for users in models for x in _agreed(users, f"{role}/{column}")]) for column in OF_MODELS),
            *(None for _ in OF_RUNS),
        ]
        for name, models in shared_groups(runs, role)
    ]


def _agreed(runs: Sequence[Run], metric: str) -> list[float]:
    """A target has no one forget quality when runs compare it with different retained models."""
    values = {run.metrics[metric] for run in runs if run.metrics.get(metric) is not None}
    return list(values) if len(values) == 1 else []
