"""Tables of metrics, apart from how they are written."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

lazy from scipy.special import stdtrit

ROLES = ("target/", "retained/", "unlearned/", "relearned/", "quantized")
DETECT = "detect/"


@dataclass(frozen=True)
class Mean:
    value: float
    deviation: float | None  # over seeds, where there are several
    count: int = 1

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's, at 95%."""
        if self.deviation is None:
            return None
        half = float(stdtrit(self.count - 1, 0.975)) * self.deviation / math.sqrt(self.count)
        return self.value - half, self.value + half


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def only(self, names: Collection[str]) -> Table:
        used = [index for index, name in enumerate(self.header) if name in names]
        return Table([self.header[index] for index in used], [[row[index] for index in used] for row in self.rows])

    def without_empty_columns(self) -> Table:
        return self.only([name for at, name in enumerate(self.header) if any(row[at] is not None for row in self.rows)])

    def numeric(self) -> Table:
        """With each mean and its deviation in columns of their own, so that they can be sorted and charted."""
        header = [name + suffix for name in self.header for suffix in ("", " sd")]
        pairs = [[(x.value, x.deviation) if isinstance(x, Mean) else (x, None) for x in row] for row in self.rows]
        return Table(header, [[part for pair in row for part in pair] for row in pairs]).without_empty_columns()


def by_role(metrics: Mapping[str, float]) -> Table:
    """One row per metric, one column per model."""
    parts = [name.split("/", 1) for name in metrics if name.startswith(ROLES)]
    roles = list(dict.fromkeys(role for role, _ in parts))
    names = dict.fromkeys(name for _, name in parts)
    return Table(["metric", *roles], [[name, *(metrics.get(f"{role}/{name}") for role in roles)] for name in names])


def by_probe(metrics: Mapping[str, Any]) -> dict[str, Table]:
    """For each probe, one row per test and one column per figure."""
    probes: dict[str, dict[str, dict[str, float]]] = {}
    for name, value in metrics.items():
        if name.startswith(DETECT):
            _, probe, *test, column = name.split("/")
            probes.setdefault(probe, {}).setdefault("/".join(test), {})[column] = value
    tables = {}
    for probe, tests in probes.items():
        columns = list(dict.fromkeys(column for figures in tests.values() for column in figures))
        tables[probe] = Table(
            [probe, *columns], [[test, *map(figures.get, columns)] for test, figures in tests.items()]
        )
    return tables
