"""Cohorts: the experiments that are fair to rank against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.errors import RunError
from runner.report.labels import labels, told_apart
from runner.report.pareto import Pair, mahalanobis, on_front
from runner.report.results import Run, grouped
from runner.report.rows import collapsed, experiments, mean, seed_count, shared_models
from runner.results.tables import Mean, Table

F, R = "forget/rouge_l", "retain/rouge_l"


@dataclass(frozen=True)
class Point:
    label: str
    seeds: int | None
    forget: Mean
    retain: Mean
    on_front: bool
    distance: float | None
    collapsed: bool

    @property
    def standing(self) -> str:
        return "collapsed" if self.collapsed else "yes" if self.on_front else "no"


@dataclass(frozen=True)
class Cohort:
    title: str
    points: tuple[Point, ...]
    targets: tuple[Pair, ...]
    problem: str | None  # why there are no distances

    def table(self) -> Table:
        rows = [
            [point.label, point.seeds, point.forget, point.retain, point.standing, point.distance]
            for point in self.points
        ]
        return Table(["model", "seeds", "F", "R", "Pareto front", "D_mah"], rows).without_empty_columns()


def cohorts(runs: Sequence[Run]) -> list[Cohort]:
    scored = experiments([run for run in runs if _pair(run, "unlearned")])
    members = []
    for comparable in grouped(scored, lambda group: frozenset(_data_and_target(group[0]).items())):
        by_method = grouped(comparable, lambda group: group[0].choices["method"])
        members += by_method if min(map(len, by_method)) > 1 else [comparable]
    titles = told_apart([_title(groups) for groups in members], [_data_and_target(groups[0][0]) for groups in members])
    return [_cohort(title, groups) for title, groups in zip(titles, members, strict=True)]


def _data_and_target(run: Run) -> dict[str, str]:
    """The settings that experiments must share to be ranked together."""
    return {
        key: value
        for key, value in run.settings.items()
        if (key.startswith(("dataset.", "finetune.")) and key != "finetune.seed")
        or key in ("model.path", "model.revision", "model.content")
    }


def _title(groups: Sequence[Sequence[Run]]) -> str:
    run = groups[0][0]
    dataset = run.choices.get("dataset") or run.settings.get("dataset._target_", "").rpartition(".")[2]
    methods = {group[0].choices["method"] for group in groups}
    # The path, because the model's choice stays at its default when a user gives only `model.path`.
    model = Path(run.settings.get("model.path", "")).name
    return ", ".join(filter(None, [dataset, model, *(methods if len(methods) == 1 else ())])) or "logs"


def _cohort(title: str, groups: Sequence[Sequence[Run]]) -> Cohort:
    forget, retain = ([value for group in groups if (value := mean(group, f"unlearned/{axis}"))] for axis in (F, R))
    # A collapsed model has the best F of all, so it takes no part in either ranking.
    pairs = {at: (forget[at].value, retain[at].value) for at, group in enumerate(groups) if not collapsed(group)}
    front = dict(zip(pairs, on_front(list(pairs.values())), strict=True))
    try:
        distances, problem = dict(zip(pairs, mahalanobis(list(pairs.values())), strict=True)), None
    except RunError as error:
        distances, problem = {}, str(error)
    names = labels([group[0] for group in groups])
    points = [
        Point(
            names[at] or group[0].settings["name"],
            seed_count(group, groups),
            forget[at],
            retain[at],
            front.get(at, False),
            distances.get(at),
            at not in pairs,
        )
        for at, group in enumerate(groups)
    ]
    targets = shared_models([run for group in groups for run in group], "target")
    return Cohort(title, tuple(points), tuple(filter(None, (_pair(users[0], "target") for users in targets))), problem)


def _pair(run: Run, role: str) -> Pair | None:
    forget, retain = run.metrics.get(f"{role}/{F}"), run.metrics.get(f"{role}/{R}")
    return None if forget is None or retain is None else (forget, retain)
