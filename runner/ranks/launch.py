"""Runs jobs: in this process, or on worker processes that it starts on each node.

The first node walks the pipeline and announces each job. The other nodes only start ranks for it.
"""

import gc
import os
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, Protocol

lazy import cloudpickle
lazy import psutil
lazy import torch
lazy from torch.distributed import DistError

from runner.errors import RunError, one_line
from runner.ranks import failures
from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group
lazy from runner.ranks.processes import run_ranks
lazy from runner.ranks.rendezvous import meeting

FINISHED, FAILED = "finished", "failed"
LEAVE_SECONDS = 10
WORTH_FREEING = 2**27  # bytes
JOB, DEVICE = "job.pickle", "device.txt"  # in the folder that the launcher shares with its ranks

_memory_when_freed = 0


class Job(Protocol):
    needs_ranks: ClassVar[bool]

    def run(self, folder: Path, group: Group, engine: Engine) -> None: ...


def run_job(job: Job, folder: Path, engine: Engine) -> str:
    """Has the job write its output into `folder`, and names the devices that it ran on."""
    if not (engine.zero_stage and job.needs_ranks):
        _run_here(job, folder, engine)
        return device_name()
    try:
        packed = cloudpickle.dumps((job, folder, engine))  # unlike pickle, it can send a notebook's classes
    except Exception as error:
        raise RunError(
            f"cannot send the job to its ranks ({one_line(error)}); move its plug-in to a file, or use engine=single"
        ) from error
    # The job travels through the file system, never over a socket.
    with failures.explained(folder), tempfile.TemporaryDirectory(dir=folder) as shared:
        Path(shared, JOB).write_bytes(packed)
        meeting(engine).announce(f"{folder.name}/{Path(shared).name}")
        run_ranks(Path(shared), meeting(engine).store, engine)
        return f"{engine.size} x {Path(shared, DEVICE).read_text()}, ZeRO-{engine.zero_stage}"


def device_name() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return f"CPU ({torch.backends.cpu.get_cpu_capability()})"


@contextmanager
def leading(engine: Engine) -> Iterator[None]:
    """Around the first node's whole run. The others wait to hear, even that there is nothing to do."""
    if engine.zero_stage and os.environ.get("SLURM_LOCALID", "0") != "0":
        raise RunError("each node starts its own ranks, so use srun --ntasks-per-node=1")
    if engine.nodes == 1:
        yield
        return
    nodes, ending = meeting(engine), FAILED
    try:
        yield
        ending = FINISHED
    finally:
        nodes.announce(ending)
        deadline = time.monotonic() + LEAVE_SECONDS
        while not nodes.heard_by_all() and time.monotonic() < deadline:
            time.sleep(0.1)


def follow(engine: Engine, building: Path) -> None:
    """What every other node does for the whole run. `building` holds the folders of unfinished stages."""
    nodes, cause = meeting(engine), "the run failed on the first node"
    try:
        while (news := nodes.listen()) not in (FINISHED, FAILED):
            try:
                run_ranks(building.joinpath(*Path(news).parts[-2:]), nodes.store, engine)
            except RunError as error:
                cause = str(error)
    except DistError as error:
        raise RunError("lost the connection to the first node") from error
    if news == FAILED:
        raise RunError(cause)


def _run_here(job: Job, folder: Path, engine: Engine) -> None:
    try:
        with failures.explained(folder):
            job.run(folder, Group(), engine)
    except BaseException as error:
        _release_frames(error)
        raise
    finally:
        _free_memory()


def _free_memory() -> None:
    """The next stage needs it. A collection takes half a second, so a job that left little behind is spared one."""
    global _memory_when_freed
    if torch.cuda.is_available() or psutil.Process().memory_info().rss > _memory_when_freed + WORTH_FREEING:
        gc.collect()
        torch.cuda.empty_cache()
        _memory_when_freed = psutil.Process().memory_info().rss


def _release_frames(error: BaseException) -> None:
    """A sweep and a notebook keep a job's error, and through the variables of its frames they would keep the model."""
    pending, seen = [error], set()
    while pending:
        seen.add(id(error := pending.pop()))
        traceback.clear_frames(error.__traceback__)
        pending += [cause for cause in (error.__cause__, error.__context__) if cause and id(cause) not in seen]
