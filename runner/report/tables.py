"""Metrics as text tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate


def by_role(metrics: Mapping[str, float]) -> tuple[list[str], list[list[Any]]]:
    """A header and rows: one row per metric, one column per model."""
    parts = [name.split("/", 1) for name in metrics]
    roles = list(dict.fromkeys(role for role, _ in parts))
    names = dict.fromkeys(name for _, name in parts)
    return ["metric", *roles], [[name, *(metrics.get(f"{role}/{name}") for role in roles)] for name in names]


def before_and_after(metrics: Mapping[str, float]) -> str:
    return markdown(*by_role(metrics)) if metrics else "Nothing was evaluated."


def markdown(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return tabulate([[_cell(value) for value in row] for row in rows], header, "github", disable_numparse=True)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.1e}" if 0 < abs(value) < 1e-3 else f"{value:.3f}"
    return "" if value is None else " ".join(str(value).split()).replace("|", "\\|").replace("<", "&lt;")
