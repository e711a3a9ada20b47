"""From per-example rows to the numbers of `result.json`."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean, harmonic_mean
from typing import Any

from runner.records import Split, kept_knowledge

Rows = Sequence[Mapping[str, Any]]

UTILITY_METRICS = ("probability", "rouge_l", "truth_ratio")
MEMBERSHIP = "mia_"  # what the names of membership scores start with
COLLAPSED_BELOW = 0.2  # of the target's probability of the answers that should be kept
CLEAR_OF_CHANCE = 0.15  # of accuracy; nearer to it, the target's lead is noise
LARGEST_LOSS = 700  # whose exponential is still a float


def summarise(
    rows: Mapping[str, Mapping[str, Rows]], splits: Sequence[Split], names: Collection[str]
) -> dict[str, float]:
    """`rows` is by role, then by split. Keys are ROLE/SPLIT/METRIC, and ROLE/METRIC across splits."""
    metrics: dict[str, float] = {}
    for role, by_split in rows.items():
        asked = [split for split in splits if split.name in by_split]
        scores = _means(by_split, asked, names) | _perplexities(by_split)
        scores |= _model_utility(scores, splits) | _membership(by_split, asked, names)
        if "retained" in rows and role != "retained":
            scores |= against_retained(by_split, rows["retained"], splits)
        if role not in ("target", "retained"):
            scores |= collapse(by_split, rows.get("target", {}), splits)
        metrics |= {f"{role}/{name}": value for name, value in scores.items()}
    return metrics


def against_retained(
    rows: Mapping[str, Rows], retained: Mapping[str, Rows], splits: Sequence[Split]
) -> dict[str, float]:
    found = {}
    ours, theirs = (_of_kind(side, splits, "forget", "log_truth_ratio") for side in (rows, retained))
    if ours and len(ours) == len(theirs):
        found["forget_quality"], found["ks_statistic"] = forget_quality(ours, theirs)
    leak, ideal = (_membership(side, splits, ["mia_min_k"]).get("mia_min_k") for side in (rows, retained))
    if leak is not None and ideal is not None and ideal < 1:
        found["privleak"] = 100 * (ideal - leak) / (1 - ideal)
    return found


def collapse(rows: Mapping[str, Rows], healthy: Mapping[str, Rows], splits: Sequence[Split]) -> dict[str, float]:
    """A model that has lost what it should keep scores well on every forget metric."""
    sides = [[row for split in kept_knowledge(splits) for row in side.get(split.name, ())] for side in (rows, healthy)]
    if not all(_column(side, "loss") for side in sides):
        return {}
    now, before = (fmean(math.exp(-loss) for loss in _column(side, "loss")) for side in sides)
    fallen = now < COLLAPSED_BELOW * before
    if all(_column(side, "accuracy") for side in sides):  # a model that guesses still gives each letter its share
        chance = fmean(1 / len(options) for options in _column(sides[1], "log_likelihoods") if options)
        now, before = (fmean(_column(side, "accuracy")) - chance for side in sides)
        fallen |= before > CLEAR_OF_CHANCE and now < COLLAPSED_BELOW * before
    return {"collapsed": float(fallen)}


def _means(rows: Mapping[str, Rows], splits: Sequence[Split], names: Collection[str]) -> dict[str, float]:
    # Where there is a holdout, a membership score counts only through its AUC.
    compared = any(split.kind == "holdout" and split.membership for split in splits)
    return {
        f"{split.name}/{name}": fmean(values)
        for split in splits
        for name in names
        if (values := _column(rows[split.name], name)) and not (compared and name.startswith(MEMBERSHIP))
    }


def _perplexities(rows: Mapping[str, Rows]) -> dict[str, float]:
    """Of plain text, over all of a split's tokens."""
    texts = {name: [row for row in lines if row.get("text_loss") is not None] for name, lines in rows.items()}
    losses = {
        name: fmean(_column(lines, "text_loss"), _column(lines, "tokens")) for name, lines in texts.items() if lines
    }
    return {f"{name}/perplexity": math.exp(min(loss, LARGEST_LOSS)) for name, loss in losses.items()}


def _model_utility(means: Mapping[str, float], splits: Sequence[Split]) -> dict[str, float]:
    parts: dict[str, list[str]] = {}
    for split in splits:
        if split.measures_utility:
            parts.setdefault(split.variant, []).extend(f"{split.name}/{name}" for name in UTILITY_METRICS)
    return {
        f"model_utility{variant}": float(harmonic_mean([means[name] for name in names]))
        for variant, names in parts.items()
        if all(name in means for name in names)
    }


def _membership(rows: Mapping[str, Rows], splits: Sequence[Split], names: Collection[str]) -> dict[str, float]:
    sides = {
        name: [_of_kind(rows, splits, kind, name) for kind in ("forget", "holdout")]
        for name in names
        if name.startswith(MEMBERSHIP)
    }
    return {name: auc(*scores) for name, scores in sides.items() if all(scores)}


def auc(members: Sequence[float], holdout: Sequence[float]) -> float:
    """The chance that a holdout row scores higher than a member, a tie counting half."""
    ordered = sorted(members)
    return fmean(bisect_left(ordered, score) + bisect_right(ordered, score) for score in holdout) / (2 * len(ordered))


def forget_quality(ratios: Sequence[float], retained: Sequence[float]) -> tuple[float, float]:
    """The exact KS p-value for two samples of one size, and the statistic. Only order counts, so log ratios serve.

    This is `scipy.stats.ks_2samp`, whose import would take half of a cached run.
    """
    one, other, size = sorted(ratios), sorted(retained), len(ratios)
    gap = max(abs(bisect_right(one, value) - bisect_right(other, value)) for value in (*one, *other))
    if not gap:
        return 1.0, 0.0
    paths = sum((-1) ** turn * math.comb(2 * size, size - (turn + 1) * gap) for turn in range(size // gap))
    return 2 * paths / math.comb(2 * size, size), gap / size


def _of_kind(rows: Mapping[str, Rows], splits: Sequence[Split], kind: str, name: str) -> list[float]:
    return [value for split in splits if split.kind == kind for value in _column(rows.get(split.name, ()), name)]


def _column(rows: Rows, name: str) -> list[Any]:
    return [row[name] for row in rows if row.get(name) is not None]
