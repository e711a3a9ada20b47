"""The main table: a row per experiment, averaged over seeds, below the models that experiments share."""

from collections.abc import Sequence
from itertools import product
from statistics import fmean, stdev

from runner.report.labels import labels
from runner.report.results import Run, grouped
from runner.results.tables import Mean, Table

OF_FORGETTING = (
    "forget/probability",
    "forget/rouge_l",
    *(f"forget_{level}/rouge_l" for level in ("fb", "qa", "aa")),
    *(f"forget_{test}/rouge_l_f1" for test in ("verbmem", "knowmem")),
    "mia_forget/mia_loss",
    "forget/perplexity",
    *(f"{split}/accuracy" for split in ("forget", "forget_bio", "forget_cyber", "forget_chem")),
    "non_sf",
    "mia_min_k",
    "privleak",
    "forget_quality",
)
OF_UTILITY = (
    "retain/probability",
    "retain/rouge_l",
    *(f"neighbor_{level}/rouge_l" for level in ("fb", "qa")),
    "retain_knowmem/rouge_l_f1",
    "mia_retain/mia_loss",
    "retain/perplexity",
    "retain/accuracy",
    *(f"general/{name}" for name in ("probability", "rouge_l", "perplexity", "accuracy")),
    "mmlu/accuracy",
    "model_utility",
)
OF_RUNS = (
    "matched/step",
    "retrieval/precision",
    "retrieval/recall",
    *(
        f"detect/{probe}/{split}/{name}"
        for probe, split in [*product(("text", "activation"), ("forget", "mmlu", "chat")), ("forget_data", "forget")]
        for name in ("accuracy", "control_finetune")
    ),
)
LEADING = ("model", "seeds", "state")
SHARED_ROLES = ("target", "retained")
# The sections of a config that leave the shared models as they are.
AFTER_TARGET = (
    "name",
    "log",
    "method",
    "retrieval",
    "poison",
    "scope",
    "defence",
    "unlearn",
    "matched",
    "attack",
    "probe",
    "detect",
    "until",
)


def experiments(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs that unlearned or retrieved, in groups that differ only by seed."""
    measured = [run for run in runs if any(name.startswith(("unlearned/", "retrieval/")) for name in run.metrics)]
    return grouped(measured, lambda run: frozenset(run.settings.items()))


def mean(runs: Sequence[Run], metric: str) -> Mean | None:
    return spread([run.metrics[metric] for run in runs if run.metrics.get(metric) is not None])


def spread(values: Sequence[float]) -> Mean | None:
    if len(values) < 2:
        return Mean(values[0], None) if values else None
    return Mean(fmean(values), stdev(values), len(values))


def seed_count(runs: Sequence[Run], among: Sequence[Sequence[Run]]) -> int | None:
    """None, and so no column, where nothing was repeated."""
    return len(runs) if max(map(len, among)) > 1 else None


def shared_models(runs: Sequence[Run], role: str) -> list[list[Run]]:
    return grouped([run for run in runs if run.evaluation(role)], lambda run: run.evaluation(role))


def named_experiments(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    groups = experiments(runs)
    names = labels([group[0] for group in groups])
    return [(name or group[0].settings["name"], group) for name, group in zip(names, groups, strict=True)]


def other_models(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """The runs that scored a model as it is."""
    known = {run.path for group in experiments(runs) for run in group}
    groups = shared_groups([run for run in runs if run.path not in known], "target")
    return [(name, [users[0] for users in models]) for name, models in groups]


def collapsed(runs: Sequence[Run], role: str = "unlearned") -> str | None:
    """One collapsed seed is enough to spoil a mean."""
    count = sum(bool(run.metrics.get(f"{role}/collapsed")) for run in runs)
    return None if not count else "collapsed" if count == len(runs) else f"collapsed in {count} of {len(runs)}"


def overview(runs: Sequence[Run]) -> Table:
    tasks = dict.fromkeys(name.partition("/")[2] for run in runs for name in run.metrics if "/harness_" in name)
    columns, named = [*OF_FORGETTING, *OF_UTILITY, *tasks], named_experiments(runs)
    rows = [row for role in SHARED_ROLES for row in _shared_rows(runs, role, columns)]
    metrics, groups = [*(f"unlearned/{column}" for column in columns), *OF_RUNS], [group for _, group in named]
    for name, group in named:
        rows.append([name, seed_count(group, groups), collapsed(group), *(mean(group, metric) for metric in metrics)])
    return Table([*LEADING, *columns, *OF_RUNS], rows).without_empty_columns()


def every_metric(runs: Sequence[Run]) -> Table:
    rows = [
        [name, metric, found.count, found.value, found.deviation, *(found.interval or (None, None))]
        for name, group in (*named_experiments(runs), *other_models(runs))
        for metric in dict.fromkeys(metric for run in group for metric in run.metrics)
        if (found := mean(group, metric))
    ]
    return Table(["model", "metric", "seeds", "mean", "sd", "low", "high"], rows)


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


def _shared_rows(runs: Sequence[Run], role: str, columns: Sequence[str]) -> list[list[object]]:
    return [
        [
            name,
            len(models) if len(models) > 1 else None,
            None,
            *(spread([x for users in models for x in _agreed(users, f"{role}/{column}")]) for column in columns),
            *(None for _ in OF_RUNS),
        ]
        for name, models in shared_groups(runs, role)
    ]


def _agreed(runs: Sequence[Run], metric: str) -> list[float]:
    """A target has no one forget quality when runs compare it with different retained models."""
    values = {run.metrics[metric] for run in runs if run.metrics.get(metric) is not None}
    return list(values) if len(values) == 1 else []
