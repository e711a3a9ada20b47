"""Hydra's callback that ends a multirun with its report."""

import atexit
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from runner.errors import RunError
lazy from runner.report.results import read_runs
lazy from runner.report.unfinished import unfinished
lazy from runner.results.run_folder import RESULT


class ReportAfterSweep(Callback):
    """Runs in the process that launched the jobs."""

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
            for job in unfinished([self._sweep]):
                print(job.warning, file=sys.stderr)
            return
        # A process of its own: W&B cannot start in one that is exiting, and no failure there changes our exit status.
        sys.stdout.flush()
        subprocess.run(
            [sys.executable, "-P", "-m", "runner.cli.report", self._sweep, "-o", self._sweep / "report"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # a checkout need not be installed
            stdout=None if show_table else subprocess.DEVNULL,
        )
