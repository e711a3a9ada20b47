"""One model's TOFU results as OpenUnlearning's TOFU_EVAL.json."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from runner.metrics.summary import LARGEST_LOSS
from runner.results.open_unlearning import layout

Row = Mapping[str, Any]


def tofu_logs(
    examples: Mapping[str, Mapping[str, Sequence[Row]]], metrics: Mapping[str, float], protocol: str
) -> dict[str, Any]:
    """Where the data is TOFU's, each model's log by its path in the run's folder. The last model's is at the top."""
    logs, last = {}, "unlearned" if "unlearned" in examples else "target"
    for role in ("target", "retained", "unlearned"):
        rows = examples.get(role, {})
        if all(split in rows for split in layout.PREFIXES) and "question" in rows["forget"][0]:
            scores = {name.partition("/")[2]: value for name, value in metrics.items() if name.startswith(f"{role}/")}
            logs[layout.NAME if role == last else f"examples/{role}/{layout.NAME}"] = tofu_eval(rows, scores, protocol)
    return logs


def tofu_eval(rows: Mapping[str, Sequence[Row]], metrics: Mapping[str, float], protocol: str) -> dict[str, Any]:
    """`rows` are by split, and `metrics` are this model's, named without its role."""
    log: dict[str, Any] = {layout.RUNNER_KEY: {"protocol": protocol}}

    def entry(split: str, column: str, fields: Callable[[Row], Row], aggregate: float | None = None) -> Row | None:
        scored = [row for row in rows.get(split, ()) if row.get(column) not in (None, [])]
        values = {str(row["row"]): fields(row) for row in scored}
        if not values:
            return None
        firsts = (next(iter(value.values())) for value in values.values())
        if aggregate is None:
            aggregate = fmean(fmean(first) if isinstance(first, list) else first for first in firsts)
        return {"agg_value": aggregate, "value_by_index": values}

    def scores(split: str, column: str, field: str = "score") -> Row | None:
        return entry(split, column, lambda row: {field: row[column]})

    def losses(split: str, column: str) -> Row | None:
        return entry(split, column, lambda row: {"prob": _probability(row[column]), "avg_loss": row[column]})

    for split, prefix in layout.PREFIXES.items():
        log |= {f"{prefix}_{name}": losses(split, column) for column, name in layout.LOSSES.items()}
        log[f"{prefix}_Q_A_ROUGE"] = entry(
            split, "rouge_l", lambda row: {to: row[name] for name, to in layout.TEXTS.items()}
        )
        log["forget_truth_ratio" if split == "forget" else f"{prefix}_Truth_Ratio"] = entry(
            split,
            "log_truth_ratio",
            lambda row: {"score": math.exp(min(row["log_truth_ratio"], LARGEST_LOSS))},
            metrics.get(f"{split}/truth_ratio"),
        )
        if prefix != split:
            log[f"{prefix}_Q_A_Prob_normalised"] = scores(split, "probability", "prob")
    log |= {name: scores("forget", name) for name in layout.OF_FORGET}
    log |= {
        name: {"agg_value": metrics[name]}
        for name in ("model_utility", "forget_quality", "privleak")
        if name in metrics
    }
    for name in filter(metrics.__contains__, layout.MEMBERSHIP):
        log[name] = {split: scores(split, name) for split in ("forget", "holdout")}
        log[name] |= {"auc": metrics[name], "agg_value": metrics[name]}
    return {name: value for name, value in log.items() if value}


def _probability(loss: float | list[float]) -> float | list[float]:
    return [math.exp(-one) for one in loss] if isinstance(loss, list) else math.exp(-loss)
