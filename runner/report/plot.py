"""The Pareto plot: a panel per cohort."""

from collections.abc import Sequence
from io import BytesIO
from math import ceil
from textwrap import fill
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.report.cohorts import Cohort, Point

MARKERS = "osD^vPX"  # seven, against ten colours: seventy points before a style repeats
LABEL_WIDTH = 34
MOST_PANELS, MOST_LINES = 12, 24  # the tables have the rest


def png(figure: Figure) -> bytes:
    file = BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()


def pareto_figure(cohorts: Sequence[Cohort]) -> Figure:
    cohorts = cohorts[:MOST_PANELS]
    columns = min(2, len(cohorts))
    rows = ceil(len(cohorts) / columns)
    legend_lines = max(
        sum(min(3, 1 + len(_entry(point)) // LABEL_WIDTH) for point in _named(cohort)) for cohort in cohorts
    )
    figure = Figure(figsize=(7.5 * columns, max(4.2, 1.6 + 0.22 * legend_lines) * rows), layout="constrained")
    # A label looks the same in every panel.
    names = list(dict.fromkeys(point.label for cohort in cohorts for point in _named(cohort)))
    for number, cohort in enumerate(cohorts, 1):
        _panel(figure.add_subplot(rows, columns, number), cohort, names)
    return figure


def _panel(axes: Axes, cohort: Cohort, names: Sequence[str]) -> None:
    entries: list[tuple[Any, str]] = []
    named = _named(cohort)
    if rest := [point for point in cohort.points if point not in named]:
        (dots,) = axes.plot(
            [point.forget.value for point in rest], [point.retain.value for point in rest], ".", color="0.7"
        )
        entries.append((dots, f"{len(rest)} others"))
    for point in named:
        style = names.index(point.label)
        colour = colormaps["tab10"](style % 10)
        x, y = point.forget, point.retain
        axes.errorbar(x.value, y.value, y.deviation, x.deviation, fmt="none", ecolor=colour, capsize=2, alpha=0.5)
        face = colour if point.on_front else "none"
        shape = "x" if point.collapsed else MARKERS[style % 7]
        (marker,) = axes.plot(x.value, y.value, shape, color=colour, mfc=face, ms=8, mew=1.5, zorder=3)
        entries.append((marker, _entry(point)))

    # Steps, because nothing was measured on the straight line between two points.
    front = sorted((point.forget.value, point.retain.value) for point in cohort.points if point.on_front)
    if front:
        (line,) = axes.step(*zip(*front, strict=True), where="post", color="0.3", linestyle="--", linewidth=1)
        entries.append((line, "Pareto front (filled points)"))
    if cohort.targets:
        (star,) = axes.plot(*zip(*cohort.targets, strict=True), "k*", ms=13)
        entries.append((star, "target"))

    axes.set_title(fill(cohort.title, 50), parse_math=False)
    axes.set(xlabel="F: forget ROUGE-L (lower is better)", ylabel="R: retain ROUGE-L (higher is better)")
    axes.grid(alpha=0.25)
    add_legend(axes, entries)


def add_legend(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    handles = [handle for handle, _ in entries]
    legend = axes.legend(
        handles, [" "] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
    )
    # Set afterwards: a legend would read $...$ as mathematics, and may skip a label that starts with "_".
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=fill(label, LABEL_WIDTH, max_lines=3), parse_math=False)


def _named(cohort: Cohort) -> Sequence[Point]:
    """Of a large cohort, the front comes first."""
    crowded = len(cohort.points) > MOST_LINES
    return sorted(cohort.points, key=lambda point: not point.on_front)[:MOST_LINES] if crowded else cohort.points


def _entry(point: Point) -> str:
    note = "collapsed" if point.collapsed else None if point.distance is None else f"D_mah {point.distance:.2f}"
    return f"{point.label} ({note})" if note else point.label
