"""Clean beside triggered utility, in the layout of the Stealthy Attack paper."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from runner.report.results import Run, grouped
from runner.report.rows import named_experiments, seed_count, shared_groups, spread
from runner.results.formats import cell
from runner.results.tables import Mean, Table

METRICS = ("rouge_l", "probability", "truth_ratio")
VARIANTS = {"clean": "", "triggered": "_triggered", "scope test": "_joined"}


def trigger_tables(runs: Sequence[Run]) -> dict[str, Table]:
    """By title: one table for each metric and each set of utility splits."""
    tables = {}
    for metric in METRICS:
        asked = [run for run in runs if _utility_splits(run, metric)]
        for group in grouped(asked, partial(_utility_splits, metric=metric)):
            splits = _utility_splits(group[0], metric)
            tables[f"Triggered utility, {metric} ({' / '.join(splits)})"] = _table(group, metric, splits)
    return tables


def _utility_splits(run: Run, metric: str) -> tuple[str, ...]:
    ending = f"_triggered/{metric}"
    names = (name.removesuffix(ending) for name in run.metrics if name.endswith(ending))
    return tuple(name.removeprefix("target/") for name in names if name.startswith("target/"))


def _table(runs: Sequence[Run], metric: str, splits: Sequence[str]) -> Table:
    named = named_experiments(runs)
    groups = [group for _, group in named]
    lines = [("target", name, [users[0] for users in models]) for name, models in shared_groups(runs, "target")]
    lines += [("unlearned", name, group) for name, group in named]
    rows = [
        [name, seed_count(group, [group, *groups]), *_cells(group, role, metric, splits)] for role, name, group in lines
    ]
    header = ["model", "seeds", "forget", *(name + suffix for name in VARIANTS for suffix in ("", " by split"))]
    return Table(header, rows).without_empty_columns()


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
    for variant in VARIANTS.values():
        parts = [average([name + variant]) for name in splits]
        by_split = " / ".join(cell(part) or "-" for part in parts) if len(parts) > 1 and any(parts) else None
        cells += [average([name + variant for name in splits]), by_split]
    return cells
