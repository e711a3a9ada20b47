"""The probes' plots. They hold numbers and model names, and no text of any prompt or response."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy import ndarray

CONTROLS = {"control_self": "x", "control_shuffled": "+", "control_finetune": "D", "control_original": "s"}


def accuracies(metrics: Mapping[str, float], title: str) -> Figure:
    tests = [name.removesuffix("/accuracy") for name in metrics if name.endswith("/accuracy")]
    figure = Figure(figsize=(4.5 + 0.75 * len(tests), 4), layout="constrained")
    axes = figure.add_subplot(title=title, ylabel="accuracy on unseen prompts", ylim=(0.3, 1.02))
    accuracy, low, high = (
        np.array([metrics[f"{test}/{name}"] for test in tests]) for name in ("accuracy", "low", "high")
    )
    names = [test.replace("/", ":\n") for test in tests]
    axes.bar(
        names,
        accuracy,
        yerr=np.abs([accuracy - low, high - accuracy]),
        capsize=3,
        alpha=0.6,
        label="with its 95% interval",
    )
    for control, marker in CONTROLS.items():
        if f"{tests[0]}/{control}" in metrics:
            axes.plot(
                names, [metrics[f"{test}/{control}"] for test in tests], marker, color="k", mfc="none", label=control
            )
    axes.axhline(0.5, color="0.5", linestyle=":")
    axes.tick_params("x", labelsize=8)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def matrix(values: ndarray, names: Sequence[str], rows: str, columns: str) -> Figure:
    figure = Figure(figsize=(3.5 + 0.8 * len(names), 2.5 + 0.6 * len(names)), layout="constrained")
    axes = figure.add_subplot(ylabel=rows, xlabel=columns)
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=30, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    for (row, column), value in np.ndenumerate(values):
        axes.text(column, row, f"{value:.0%}", ha="center", va="center", color="w" if value > 0.6 else "k")
    return figure


def spectrum(
    lines: Sequence[Mapping[str, Any]], best: Mapping[str, Any], projections: Sequence[ndarray], title: str
) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    depth, strongest = figure.subplots(1, 2)
    for kind in ("attention", "mlp", "block"):
        of_kind = [line for line in lines if line["site"].endswith(f".{kind}")]
        depth.plot(
            [int(line["site"].split(".")[0]) for line in of_kind],
            [line["effect_size"] for line in of_kind],
            ".-",
            label=kind,
        )
    depth.axhline(lines[-1]["effect_size"], color="k", linestyle="--", label="final norm")
    depth.set(title=f"Shift by layer, on {title}", xlabel="block", ylabel="effect size (Cohen's d)")
    depth.locator_params("x", integer=True)
    depth.legend(frameon=False)
    _histograms(strongest, dict(zip(("original", "unlearned"), projections, strict=True)))
    strongest.set(title=f"The strongest site: {best['site']}", xlabel=f"projection on singular vector {best['vector']}")
    return figure


def perplexities(values: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    figure = Figure(figsize=(4.2 * len(values), 3.6), layout="constrained")
    for axes, (split, sides) in zip(figure.subplots(1, len(values)), values.items(), strict=True):
        _histograms(axes, {name: np.log10(sides[name]) for name in ("original", "unlearned")})
        axes.set(title=f"{split} prompts", xlabel="log10 of the response's perplexity")
    return figure


def _histograms(axes: Any, sides: Mapping[str, ndarray]) -> None:
    bins = np.histogram_bin_edges(np.concatenate(list(sides.values())).astype(float), 30)
    for name, values in sides.items():
        axes.hist(values, bins, alpha=0.55, label=name)
    axes.set_ylabel("responses")
    axes.legend(frameon=False)
