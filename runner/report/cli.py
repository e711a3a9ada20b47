"""`unlearn-report`: one table over the results of many runs."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from runner.errors import RunError
from runner.files import write_json, write_text
from runner.report.tables import markdown
from runner.run_folder import FORMAT, RESULT

COLUMNS = (
    "forget/probability",
    "forget/rouge_l",
    "retain/probability",
    "retain/rouge_l",
    "model_utility",
    "forget_quality",
)
STAGE_OF_ROLE = {role: f"evaluate_{role}" for role in ("target", "retained", "unlearned")}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unlearn-report", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="RUN_OR_SWEEP_DIR")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="for table.md and summary.json")
    options = parser.parse_args(arguments)
    try:
        runs = [run for folder in options.folders for run in _read_runs(folder)]
    except RunError as error:
        sys.exit(f"error: {error}")
    table = _table(runs)
    write_json(options.output / "summary.json", runs)
    write_text(options.output / "table.md", table + "\n")
    print(table)


def _read_runs(folder: Path) -> list[dict[str, Any]]:
    runs = []
    for path in sorted(folder.rglob(RESULT)):
        try:
            result = json.loads(path.read_bytes())
        except ValueError as error:
            raise RunError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(result, dict) or result.get("format") != FORMAT:
            raise RunError(f"{path} is not a result of format {FORMAT}")
        runs.append({"path": str(path.parent), **result})
    if not runs:
        raise RunError(f"there is no {RESULT} under {folder}")
    for started in sorted(folder.rglob(".hydra")):
        if not (started.parent / RESULT).exists():
            print(f"warning: {started.parent} has no result", file=sys.stderr)
    return runs


def _table(runs: list[dict[str, Any]]) -> str:
    """One row per evaluated model. A target or retained model that runs share appears once."""
    rows: dict[tuple[str, str, Any], list[Any]] = {}
    for run in runs:
        for role, stage in STAGE_OF_ROLE.items():
            if stage in run["stages"]:
                values = [run["metrics"].get(f"{role}/{column}") for column in COLUMNS]
                identity = (role, Path(run["stages"][stage]["path"]).name, values[-1])
                label = [run["config"]["name"], run["config"]["seed"]] if role == "unlearned" else [role, None]
                rows.setdefault(identity, label + values)
    return markdown(["model", "seed", *COLUMNS], list(rows.values()))
