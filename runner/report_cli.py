"""`unlearn-report`: one HTML page, and tables, over the results of many runs."""

import argparse
import atexit
import logging
import os
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from runner.errors import RunError, one_line
from runner.open_unlearning.reading import read_log
from runner.report.document import PAGE, PLOT, Report
from runner.report.logs import with_retained
from runner.report.results import read_runs
from runner.report.unfinished import Unfinished, unfinished
from runner.run_folder import RESULT
from runner.tracking import WandbSpec, track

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
        _name(jobs)
        runs = read_runs(options.places)
        if options.retained:
            log = read_log(options.retained)
            runs = [replace(run, result=with_retained(run.path, run.result, log)) for run in runs]
        report = Report.of(runs, jobs)
        report.write(options.output)
        from runner.report.page import write_page  # every run imports this module, and matplotlib is slow to load

        write_page(report, options.output, max(0, options.examples))
        print(report.text(probes=False), flush=True)
        print(f"\nReport: {options.output / PAGE}", file=sys.stderr)
        _send(report, options.output)
    except (RunError, OSError) as error:
        sys.exit(f"error: {one_line(error)}")


def _name(jobs: Sequence[Unfinished]) -> None:
    for job in jobs:
        print(f"warning: {job.folder} has no result", file=sys.stderr)


def _send(report: Report, folder: Path) -> None:
    # One run that was kept off the server keeps the whole report off it.
    own = min((run.result["config"]["wandb"] for run in report.runs), key=lambda own: MODES.index(own["mode"]))
    asked = os.environ.get("WANDB_MODE") or "online"
    if asked not in MODES:
        raise RunError(f"WANDB_MODE must be one of {', '.join(MODES)}, not '{asked}'")
    mode: Any = min(own["mode"], asked, key=MODES.index)
    if report.tables() and mode != "disabled":
        spec = WandbSpec(mode, own["project"], own["entity"], own["group"], tuple(own["tags"]), examples=False)
        with track(spec, "report", uuid.uuid4().hex[:12], {"runs": len(report.runs)}, folder) as tracker:
            figures = {"pareto": folder / PLOT} if report.cohorts else {}
            tracker.log_report({name: table.numeric() for name, table in report.tables().items()}, figures)


class ReportAfterSweep(Callback):
    """Ends a multirun with its report, in the process that launched the jobs."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._wanted = not (config.dry_run or config.engine.node)
        if self._wanted:
            self._sweep = Path(config.hydra.sweep.dir).resolve()
            # Hydra skips `on_multirun_end` once a job has failed. The table would then push the error out of sight.
            atexit.register(self._report, show_table=False)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if self._wanted:
            atexit.unregister(self._report)
            self._report(show_table=True)

    def _report(self, show_table: bool) -> None:
        try:
            evaluated = any(self._sweep.rglob(RESULT)) and any(run.metrics for run in read_runs([self._sweep]))
        except RunError as error:
            print(f"warning: no report, because {error}", file=sys.stderr)
            return
        if not evaluated:
            _name(unfinished([self._sweep]))
            return
        # A process of its own: W&B cannot start in one that is exiting, and no failure there changes our exit status.
        sys.stdout.flush()
        subprocess.run(
            [sys.executable, "-P", "-m", __name__, self._sweep, "-o", self._sweep / "report"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # a checkout need not be installed
            stdout=None if show_table else subprocess.DEVNULL,
        )


if __name__ == "__main__":
    main()
