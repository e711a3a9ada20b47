"""Clean beside triggered utility, in the layout of the Stealthy Attack paper."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from runner.report.labels import labels
from runner.report.results import Run, grouped
from runner.report.rows import AFTER_TARGET, experiments, seed_count, spread
from runner.report.tables import Mean, Table, cell

METRICS = ("rouge_l", "probability", "truth_ratio")
TRIGGERED, JOINED = "_triggered", "_joined"


def trigger_tables(runs: Sequence[Run]) -> dict[str, Table]:
    """By title: one table for each metric and each set of utility splits."""
    tables = {}
    for metric in METRICS:
        asked = [run for run in runs if _utility_splits(run, metric)]
        for own in grouped(asked, partial(_utility_splits, metric=metric)):
            splits = _utility_splits(own[0], metric)
            tables[f"Triggered utility, {metric} ({' / '.join(splits)})"] = _table(own, metric, splits)
    return tables


def _utility_splits(run: Run, metric: str) -> tuple[str, ...]:
    ending = f"{TRIGGERED}/{metric}"
    names = (name.removesuffix(ending) for name in run.metrics if name.endswith(ending))
    return tuple(name.removeprefix("target/") for name in names if name.startswith("target/"))


def _table(runs: Sequence[Run], metric: str, splits: Sequence[str]) -> Table:
    groups = experiments(runs)
    names = labels([group[0] for group in groups])
    lines = [("target", name, own) for name, own in _targets(runs)]
    lines += [("unlearned", name or own[0].settings["name"], own) for name, own in zip(names, groups, strict=True)]
    rows = [[name, seed_count(own, groups), *_cells(own, role, metric, splits)] for role, name, own in lines]
    header = ["model", "seeds", "forget", "clean", "clean by split", "triggered", "triggered by split", "scope test"]
    return Table(header, rows).without_empty_columns()


def _targets(runs: Sequence[Run]) -> list[tuple[str, list[Run]]]:
    """A target counts once, however many runs share it. Those of RWKU's triples are averaged."""
    distinct = [own[0] for own in grouped(runs, lambda run: run.evaluation("target"))]
    groups = grouped(distinct, lambda run: frozenset(run.settings_without(AFTER_TARGET).items()))
    names = labels([group[0] for group in groups], ignore=AFTER_TARGET)
    return [(f"target ({name})" if name else "target", group) for name, group in zip(names, groups, strict=True)]


def _cells(runs: Sequence[Run], role: str, metric: str, splits: Sequence[str]) -> list[object]:
    def average(names: Sequence[str]) -> Mean | None:
        keys = [f"{role}/{name}/{metric}" for name in names]
        whole = [run for run in runs if keys and all(key in run.metrics for key in keys)]
        return spread([fmean(run.metrics[key] for key in keys) for run in whole])

    forget = [
        name.split("/")[1]
        for name in runs[0].metrics
        if name.startswith(f"{role}/forget") and name.endswith(f"/{metric}")
    ]
    cells: list[object] = [average(forget)]
    for variant in ("", TRIGGERED):
        parts = " / ".join(cell(average([name + variant])) for name in splits) if len(splits) > 1 else None
        cells += [average([name + variant for name in splits]), parts]
    return [*cells, average([name + JOINED for name in splits])]
