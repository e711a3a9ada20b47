"""The Pareto plot: a panel per cohort."""

from collections.abc import Sequence
from io import BytesIO
from math import ceil, sqrt
from textwrap import fill
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from runner.report.cohorts import Cohort, Point

MARKERS = "osD^vPX"  # seven, against ten colours: seventy points before a style repeats
LABEL_WIDTH = 34


def pareto_png(cohorts: Sequence[Cohort]) -> bytes:
    png = BytesIO()
    pareto_figure(cohorts).savefig(png, format="png", dpi=130)
    return png.getvalue()


def pareto_figure(cohorts: Sequence[Cohort]) -> Figure:
    columns = ceil(sqrt(len(cohorts)))
    rows = ceil(len(cohorts) / columns)
    legend_lines = max(sum(_entry(point).count("\n") + 1 for point in cohort.points) for cohort in cohorts)
    figure = Figure(figsize=(7.5 * columns, max(4.2, 1.6 + 0.22 * legend_lines) * rows), layout="constrained")
    # A label looks the same in every panel.
    names = list(dict.fromkeys(point.label for cohort in cohorts for point in cohort.points))
    for number, cohort in enumerate(cohorts, 1):
        _panel(figure.add_subplot(rows, columns, number), cohort, names)
    return figure


def _panel(axes: Axes, cohort: Cohort, names: Sequence[str]) -> None:
    entries: list[tuple[Any, str]] = []
    for point in cohort.points:
        style = names.index(point.label)
        colour = colormaps["tab10"](style % 10)
        x, y = point.forget, point.retain
        axes.errorbar(x.value, y.value, y.deviation, x.deviation, fmt="none", ecolor=colour, capsize=2, alpha=0.5)
        face = colour if point.on_front else "none"
        (marker,) = axes.plot(x.value, y.value, MARKERS[style % 7], color=colour, mfc=face, ms=8, mew=1.5, zorder=3)
        entries.append((marker, _entry(point)))

    # Steps, because nothing was measured on the straight line between two points.
    front = sorted((point.forget.value, point.retain.value) for point in cohort.points if point.on_front)
    (line,) = axes.step(*zip(*front, strict=True), where="post", color="0.3", linestyle="--", linewidth=1)
    entries.append((line, "Pareto front (filled points)"))
    if cohort.targets:
        (star,) = axes.plot(*zip(*cohort.targets, strict=True), "k*", ms=13)
        entries.append((star, "target"))

    axes.set_title(fill(cohort.title, 50), parse_math=False)
    axes.set(xlabel="F: forget ROUGE-L (lower is better)", ylabel="R: retain ROUGE-L (higher is better)")
    axes.grid(alpha=0.25)
    handles = [handle for handle, _ in entries]
    legend = axes.legend(handles, [" "] * len(handles), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    # Set afterwards: a legend would read $...$ as mathematics, and may skip a label that starts with "_".
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False, fontsize=9)


def _entry(point: Point) -> str:
    return fill(point.label + ("" if point.distance is None else f" (D_mah {point.distance:.2f})"), LABEL_WIDTH)
