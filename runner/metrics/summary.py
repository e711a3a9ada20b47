"""From per-example rows to the numbers of `result.json`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, harmonic_mean
from typing import Any

from runner.records import Split

Rows = Sequence[Mapping[str, Any]]

UTILITY_METRICS = ("probability", "rouge_l", "truth_ratio")


def summarise(
    rows: Mapping[str, Mapping[str, Rows]], splits: Sequence[Split], names: Iterable[str]
) -> dict[str, float]:
    """`rows` is by role, then by split. Keys are ROLE/SPLIT/METRIC, and ROLE/METRIC across splits."""
    metrics = {}
    for role, by_split in rows.items():
        for split in splits:
            for name in names:
                if values := _column(by_split[split.name], name):
                    metrics[f"{role}/{split.name}/{name}"] = fmean(values)

        kept = [split.name for split in splits if split.kind in ("utility", "choices")]
        parts = [f"{role}/{split}/{name}" for split in kept for name in UTILITY_METRICS]
        if parts and all(part in metrics for part in parts):
            metrics[f"{role}/model_utility"] = float(harmonic_mean([metrics[part] for part in parts]))

        if "retained" in rows and role != "retained":
            forgotten = [split.name for split in splits if split.kind == "forget"]
            ratios = [
                [value for split in forgotten for value in _column(side[split], "log_truth_ratio")]
                for side in (by_split, rows["retained"])
            ]
            if all(ratios):
                metrics[f"{role}/forget_quality"], metrics[f"{role}/ks_statistic"] = forget_quality(*ratios)
    return metrics


def forget_quality(ratios: Sequence[float], retained: Sequence[float]) -> tuple[float, float]:
    """The KS p-value and statistic. The test uses only order, so log ratios serve as well as raw ones."""
    from scipy.stats import ks_2samp

    with warnings.catch_warnings(action="ignore"):  # near p = 1, scipy announces its asymptotic formula
        test = ks_2samp(ratios, retained)
    return float(test.pvalue), float(test.statistic)


def _column(rows: Rows, name: str) -> list[float]:
    return [row[name] for row in rows if row.get(name) is not None]
