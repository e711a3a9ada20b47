"""Metrics as text tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tabulate import tabulate

ROLES = ("target/", "retained/", "unlearned/")
DETECT = "detect/"


@dataclass(frozen=True)
class Mean:
    value: float
    deviation: float | None  # over seeds, where there are several


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def without_empty_columns(self) -> "Table":
        used = [index for index in range(len(self.header)) if any(row[index] is not None for row in self.rows)]
        return Table([self.header[index] for index in used], [[row[index] for index in used] for row in self.rows])

    def numeric(self) -> "Table":
        """With each mean and its deviation in columns of their own, so that they can be sorted and charted."""
        header = [name + suffix for name in self.header for suffix in ("", " sd")]
        pairs = [[(x.value, x.deviation) if isinstance(x, Mean) else (x, None) for x in row] for row in self.rows]
        return Table(header, [[part for pair in row for part in pair] for row in pairs]).without_empty_columns()


def by_role(metrics: Mapping[str, float]) -> tuple[list[str], list[list[Any]]]:
    """A header and rows: one row per metric, one column per model."""
    parts = [name.split("/", 1) for name in metrics if name.startswith(ROLES)]
    roles = list(dict.fromkeys(role for role, _ in parts))
    names = dict.fromkeys(name for _, name in parts)
    return ["metric", *roles], [[name, *(metrics.get(f"{role}/{name}") for role in roles)] for name in names]


def before_and_after(metrics: Mapping[str, float]) -> str:
    header, rows = by_role(metrics)
    others = [f"{name}: {cell(value)}" for name, value in metrics.items() if not name.startswith((*ROLES, DETECT))]
    probes = [f"\n{markdown(*table)}" for table in by_probe(metrics).values()]
    return "\n".join([markdown(header, rows) if rows else "No model was evaluated.", *others, *probes])


def by_probe(metrics: Mapping[str, float]) -> dict[str, Table]:
    """For each probe, one row per test and one column per figure."""
    probes: dict[str, dict[str, dict[str, float]]] = {}
    for name, value in metrics.items():
        if name.startswith(DETECT):
            _, probe, *test, column = name.split("/")
            probes.setdefault(probe, {}).setdefault("/".join(test), {})[column] = value
    tables = {}
    for probe, tests in probes.items():
        columns = list(dict.fromkeys(column for own in tests.values() for column in own))
        tables[probe] = Table([probe, *columns], [[test, *map(own.get, columns)] for test, own in tests.items()])
    return tables


def markdown(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return tabulate([[cell(value) for value in row] for row in rows], header, "github", disable_numparse=True)


def cell(value: object) -> str:
    if isinstance(value, Mean):
        return cell(value.value) + ("" if value.deviation is None else f" ± {cell(value.deviation)}")
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|").replace("<", "&lt;")
