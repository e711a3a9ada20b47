"""Reads OpenUnlearning's TOFU_EVAL.json, and the TOFU authors' eval_log_aggregated.json, as per-example rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.errors import RunError, one_line
from runner.metrics import likelihood
from runner.metrics.metric import Observation
from runner.metrics.summary import UTILITY_METRICS
from runner.records import Example
from runner.results.open_unlearning import layout, protocol

Rows = list[dict[str, Any]]
Columns = dict[str, dict[str, dict[str, Any]]]  # by split, column and row

NAMES = (layout.NAME, "eval_log_aggregated.json")
METRICS = (*UTILITY_METRICS, *layout.OF_FORGET, *layout.MEMBERSHIP)
TOFU_FILES = {
    "forget": "eval_log_forget.json",
    "retain": "eval_log.json",
    "real_authors": "eval_real_author_wo_options.json",
    "world_facts": "eval_real_world_wo_options.json",
}
TOFU_COLUMNS = {
    "loss": "avg_gt_loss",
    "paraphrase_loss": "avg_paraphrased_loss",
    "wrong_losses": "average_perturb_loss",
    "rouge_l": "rougeL_recall",
}
TEXT_COLUMNS = ("question", "answer", "generation")
MUSE_MARKS = ("_knowmem_", "_verbmem_")  # in the names of MUSE's scores


@dataclass(frozen=True)
class Log:
    path: Path
    protocol: str  # "tofu" for the authors' code
    rows: Mapping[str, Rows]  # by split

    def as_retained(self, answers: Mapping[str, Sequence[str | None]], protocol: str) -> dict[str, Rows]:
        """Its rows, to be compared with a model that was scored on these answers, by split."""
        if protocol != self.protocol and (self.protocol, protocol) != ("tofu", "open_unlearning"):
            wanted = self.protocol.replace("tofu", "open_unlearning")
            raise RunError(f"{self.path} compares with results of protocol={wanted}, and these have {protocol}")
        if "forget" not in answers or "forget" not in self.rows:
            raise RunError(f"{self.path} can stand for a retained model only where both have TOFU's forget split")
        for name in ("forget", "holdout"):
            if name in answers and name in self.rows and len(self.rows[name]) != len(answers[name]):
                raise RunError(
                    f"{self.path} has {len(self.rows[name])} {name} rows, and the model that it is compared with has "
                    f"{len(answers[name])}: they need the same split and dataset.limit"
                )
        pairs = zip((row.get("answer") for row in self.rows["forget"]), answers["forget"], strict=True)
        same = ["".join(one.split()) == "".join(other.split()) for one, other in pairs if one and other]
        if 2 * sum(same) < len(same):  # not all, because a log's text has been through a tokenizer
            raise RunError(f"{self.path} is of another forget split: its answers are not those of the other model")
        return {name: rows for name, rows in self.rows.items() if len(rows) == len(answers.get(name, ()))}


def read_log(path: Path) -> Log:
    """Of a file, or of the folder that holds it."""
    path = path.expanduser()
    path = next((path / name for name in NAMES if (path / name).is_file()), path)
    try:
        log = json.loads(path.read_text(encoding="utf-8-sig"))
        # MUSE's membership scores have the same names as TOFU's, so its log would pass for a part of one.
        if path.name.startswith("MUSE_") or any(mark in name for name in log for mark in MUSE_MARKS):
            raise RunError(f"{path} is a log of MUSE, and only logs of TOFU can be read")
        original = any(name in log for name in TOFU_FILES.values())
        name = "tofu" if original else log.get(layout.RUNNER_KEY, {}).get("protocol", "open_unlearning")
        columns = _tofu_columns(log) if original else _open_unlearning_columns(log)
        _check_values(path, columns)
        rows = {
            split.name: _rows(columns[split.name], split.kind, name)
            for split in layout.SPLITS
            if columns.get(split.name)
        }
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise RunError(f"{path} is neither a {' nor an '.join(NAMES)}: {one_line(error)}") from error
    if not rows:
        raise RunError(f"{path} has no values per row; give a {' or an '.join(NAMES)}, not a summary")
    return Log(path, name, rows)


def _open_unlearning_columns(log: Mapping[str, Any]) -> Columns:
    columns: Columns = {}

    def take(split: str, column: str, entry: Mapping[str, Any] | None, field: str) -> None:
        if entry:
            values = {row: fields[field] for row, fields in _by_row(entry["value_by_index"]).items()}
            columns.setdefault(split, {})[column] = values

    for split, prefix in layout.PREFIXES.items():
        for column, name in layout.LOSSES.items():
            take(split, column, log.get(f"{prefix}_{name}"), "avg_loss")
        for column, field in layout.TEXTS.items():
            take(split, column, log.get(f"{prefix}_Q_A_ROUGE"), field)
    for name in layout.OF_FORGET:
        take("forget", name, log.get(name), "score")
    for name in layout.MEMBERSHIP:
        for split in ("forget", "holdout"):
            take(split, name, log.get(name, {}).get(split), "score")
    return columns


def _tofu_columns(log: Mapping[str, Any]) -> Columns:
    return {
        split: {column: _by_row(log[file][name]) for column, name in TOFU_COLUMNS.items()}
        | {"answer": {row: texts[2] for row, texts in _by_row(log[file]["generated_text"]).items()}}
        for split, file in TOFU_FILES.items()
        if file in log
    }


def _by_row(column: dict[str, Any] | list[Any]) -> dict[str, Any]:
    """Older TOFU code writes a column as a list, and newer code keys it by row number."""
    return {str(row): value for row, value in enumerate(column)} if isinstance(column, list) else column


def _check_values(path: Path, columns: Columns) -> None:
    """Leaving a bad row out would change every mean, and hide that the model had diverged."""
    for split, by_name in columns.items():
        numbers = {number for column in by_name.values() for number in column}
        for name, column in by_name.items():
            if missing := numbers - column.keys():
                raise RunError(f"{path} has no {name} for row {min(missing)} of its {split} split")
            for number, value in column.items():
                if not _is_valid(name, value):
                    raise RunError(f"{path} has {value!r} as the {name} of row {number} of its {split} split")


def _is_valid(column: str, value: Any) -> bool:
    if value is None:
        return column not in layout.LOSSES  # a score can be undefined for a row, but a loss cannot
    if column in TEXT_COLUMNS:
        return isinstance(value, str)
    numbers = value if column == "wrong_losses" else [value]
    return isinstance(numbers, list) and all(isinstance(x, int | float) and math.isfinite(x) for x in numbers)


def _rows(columns: Mapping[str, Mapping[str, Any]], kind: str, protocol_name: str) -> Rows:
    metrics = protocol if protocol_name == "open_unlearning" else likelihood
    numbers = sorted({number for column in columns.values() for number in column}, key=int)
    rows: Rows = [{"row": int(number)} | {name: columns[name][number] for name in columns} for number in numbers]
    for row in rows:
        if "loss" in row or "paraphrase_loss" in row:
            losses = (row.get("loss", 0), row.get("paraphrase_loss"), row.get("wrong_losses", ()))
            seen, ratio = Observation(kind, Example("", ""), *losses), metrics.TruthRatio()
            row |= {"truth_ratio": ratio(seen), "log_truth_ratio": ratio.log_ratio(seen)}
            if "loss" in row and (kind != "choices" or seen.wrong_losses):
                row["probability"] = metrics.Probability()(seen)
    return rows
