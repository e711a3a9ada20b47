"""Other programs' logs in a report: as runs, and as the retained model of other runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.core.files import read_jsonl
from runner.errors import RunError
from runner.metrics.summary import against_retained, collapse, summarise
from runner.results.open_unlearning.layout import SPLITS
from runner.results.open_unlearning.reading import METRICS, Log, Rows, read_log
from runner.results.run_folder import FORMAT

LEAST_PROBABILITY = 0.02  # of retain answers. A log comes without the target that it could be compared with


def as_result(path: Path) -> dict[str, Any]:
    log = read_log(path)
    dataset = {"forget_rows": len(log.rows.get("forget", ()))}
    config = {"name": path.parent.name, "log": str(path), "protocol": log.protocol, "dataset": dataset}
    metrics = summarise({"target": log.rows}, SPLITS, METRICS)
    if "target/retain/probability" in metrics:
        metrics["target/collapsed"] = float(metrics["target/retain/probability"] < LEAST_PROBABILITY)
    return {"format": FORMAT, "metrics": metrics, "stages": {}, "config": config | {"wandb": {"mode": "disabled"}}}


def with_retained(path: Path, result: Mapping[str, Any], retained: Log) -> dict[str, Any]:
    """That run's result, with the log in place of any retained model that it had."""
    models = {"target": read_log(path).rows} if path.is_file() else _example_rows(path)
    if "target" not in models:
        raise RunError(f"{path} has no rows of TOFU to compare with {retained.path}")
    answers = {name: [row.get("answer") for row in rows] for name, rows in models["target"].items()}
    rows = retained.as_retained(answers, result["config"].get("protocol", "default"))
    outdated = ("forget_quality", "ks_statistic", "privleak", "mia_reference")
    metrics = {
        name: value
        for name, value in result["metrics"].items()
        if not (name.startswith(("retained/", "relearn_retained/")) or name.endswith(outdated))
    }
    metrics |= summarise({"retained": rows}, SPLITS, METRICS)
    for role, by_split in models.items():
        metrics |= {f"{role}/{name}": value for name, value in against_retained(by_split, rows, SPLITS).items()}
    if path.is_file():
        metrics |= {f"target/{name}": value for name, value in collapse(models["target"], rows, SPLITS).items()}
    stages = {**result["stages"], "evaluate_retained": {"path": str(retained.path)}}
    return {**result, "metrics": metrics, "stages": stages}


def _example_rows(folder: Path) -> dict[str, dict[str, Rows]]:
    rows: dict[str, dict[str, Rows]] = {}
    for split in SPLITS:
        for file in sorted(folder.glob(f"examples/*/{split.name}.jsonl")):
            if file.parent.name != "retained":
                rows.setdefault(file.parent.name, {})[split.name] = read_jsonl(file)
    return rows
