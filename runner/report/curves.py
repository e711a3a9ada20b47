"""Plots of training and of relearning, averaged over seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from matplotlib import colormaps
from matplotlib.figure import Figure

from runner.core.files import read_jsonl
from runner.report.plot import MOST_LINES, add_legend
from runner.report.results import Run

Panels = Mapping[str, tuple[str, str]]  # by title: a stage, and a column of its curves

TRAINING: Panels = {
    "Forget term": ("unlearn", "loss_forget"),
    "Retain term": ("unlearn", "loss_retain"),
    "Forget probability": ("unlearn", "probability_forget"),
    "Validation probability": ("unlearn", "probability_validation"),
}
RELEARNING: Panels = {
    "Probability of unseen forget answers": ("relearn", "probability_held_out"),
    "Control: the retained model": ("relearn_retained", "probability_held_out"),
}


def curve_figure(named: Sequence[tuple[str, Sequence[Run]]], panels: Panels) -> Figure | None:
    named = named[:MOST_LINES]
    lines = {title: [_mean_curve(group, *source) for _, group in named] for title, source in panels.items()}
    lines = {title: curves for title, curves in lines.items() if any(curves)}
    if not lines:
        return None
    figure = Figure(figsize=(2.5 + 4 * len(lines), max(3.6, 0.8 + 0.22 * len(named))), layout="constrained")
    handles = {}
    for place, (title, curves) in enumerate(lines.items(), 1):
        axes = figure.add_subplot(1, len(lines), place, title=title, xlabel="step")
        for at, curve in enumerate(curves):
            if curve:
                style = ("-", "--", ":")[at // 10]
                (handles[at],) = axes.plot(list(curve), list(curve.values()), style, color=colormaps["tab10"](at % 10))
        if panels[title][1].startswith("probability"):
            axes.set_ylim(0, 1)
        elif max(abs(value) for curve in curves for value in curve.values()) > 50:
            axes.set_yscale("symlog")
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.25)
    add_legend(axes, [(handles[at], named[at][0]) for at in sorted(handles)])
    return figure


def _mean_curve(runs: Sequence[Run], stage: str, column: str) -> dict[int, float]:
    values: dict[int, list[float]] = {}
    for file in (run.path / f"curves/{stage}.jsonl" for run in runs):
        for point in read_jsonl(file) if file.is_file() else ():
            if column in point:
                values.setdefault(point["step"], []).append(point[column])
    return {step: fmean(by_seed) for step, by_seed in sorted(values.items())}
