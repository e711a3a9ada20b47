"""`unlearn-report`: one HTML page, and tables, over the results of many runs."""

import argparse
import logging
import os
import sys
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.errors import RunError, one_line
from runner.report.document import PAGE, PLOT, Report
from runner.report.logs import with_retained
from runner.report.page import write_page
from runner.report.results import read_runs
from runner.report.unfinished import unfinished
from runner.results.open_unlearning.reading import read_log
from runner.results.tracking import WandbSpec, track

MODES = ("disabled", "offline", "online")  # the most private first


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="unlearn-report", description=__doc__)
    parser.add_argument("places", nargs="+", type=Path, metavar="RUN_OR_SWEEP_DIR_OR_LOG")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help=f"for {PAGE} and the tables")
    parser.add_argument("--retained", type=Path, metavar="LOG", help="a retained model's log, for forget quality")
    parser.add_argument("--examples", type=int, default=0, metavar="N", help="show N answers per split in the page")
    options = parser.parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("runner").setLevel(logging.INFO)
    try:
        jobs = unfinished(options.places)
        for job in jobs:
            print(job.warning, file=sys.stderr)
        runs = read_runs(options.places)
        if options.retained:
            log = read_log(options.retained)
            runs = [replace(run, result=with_retained(run.path, run.result, log)) for run in runs]
        report = Report.of(runs, jobs)
        report.write(options.output)
        write_page(report, options.output, max(0, options.examples))
        print(report.text(probes=False), flush=True)
        print(f"\nReport: {options.output / PAGE}", file=sys.stderr)
        _send(report, options.output)
    except (RunError, OSError) as error:
        sys.exit(f"error: {one_line(error)}")


def _send(report: Report, folder: Path) -> None:
    # One run that was kept off the server keeps the whole report off it.
    wandb = min((run.result["config"]["wandb"] for run in report.runs), key=lambda spec: MODES.index(spec["mode"]))
    asked = os.environ.get("WANDB_MODE") or "online"
    if asked not in MODES:
        raise RunError(f"WANDB_MODE must be one of {', '.join(MODES)}, not '{asked}'")
    mode: Any = min(wandb["mode"], asked, key=MODES.index)
    if report.tables() and mode != "disabled":
        spec = WandbSpec(mode, wandb["project"], wandb["entity"], wandb["group"], tuple(wandb["tags"]), examples=False)
        with track(spec, "report", uuid.uuid4().hex[:12], {"runs": len(report.runs)}, folder) as tracker:
            figures = {"pareto": folder / PLOT} if report.cohorts else {}
            tracker.log_report({name: table.numeric() for name, table in report.tables().items()}, figures)


if __name__ == "__main__":
    main()
