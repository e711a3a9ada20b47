"""`unlearn`, and `python run.py`: one run or a sweep, from the command line."""

import atexit
import gc
import os
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from runner.cli.composing import CONF, USER_ERRORS, explain, start


def run_job(composed: DictConfig) -> None:
    job = HydraConfig.get()
    try:
        if outcome := start(composed, job, Path(job.runtime.output_dir)):
            print(outcome)
    except USER_ERRORS as error:
        if job.mode == RunMode.RUN:
            sys.exit(f"error: {explain(error)}")  # past Hydra, which would add a line of its own
        # A sweep goes on with its other jobs, and at the end reports only its first failure.
        print(f"error in job {job.job.num}: {explain(error)}", file=sys.stderr)
        raise


def _leave_quickly() -> None:
    """Python would spend up to 3 seconds taking torch and transformers apart, just before the process ends."""
    gc.freeze()
    if "triton" in sys.modules:  # it would report the frozen objects as leaks, after the run's last line
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    if "LOCAL_RANK" in os.environ:
        sys.exit(
            "error: this program starts its own ranks, so leave out torchrun or deepspeed and type: "
            "python run.py ... engine=zero3 engine.ranks=N"
        )
    # Full collections would walk all of torch and transformers, again and again: 2 s of a run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_leave_quickly)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors, where it would print several lines
    try:
        hydra.main(str(CONF), "config", version_base="1.3")(run_job)()
    except USER_ERRORS as error:
        sys.exit(f"error: {explain(error)}")
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from the last snapshot.", file=sys.stderr)
        sys.exit(130)
