"""Runs jobs: in this process, or on worker processes that it starts on each node.

The first node walks the pipeline and announces each job. The other nodes only start ranks for it.
"""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Self

from runner.errors import RunError
from runner.ranks.engine import Engine, Job

if TYPE_CHECKING:
    from torch.distributed import TCPStore

POLL_SECONDS = 0.1
FINISHED, FAILED = "finished", "failed"


class Launcher:
    """`exchange` is a folder that every node sees. Jobs travel through it, never over a socket."""

    def __init__(self, engine: Engine, exchange: Path) -> None:
        self.engine = engine
        self._exchange = exchange
        self._store: TCPStore | None = None
        self._jobs = 0

    def __enter__(self) -> Self:
        if self.engine.nodes > 1:
            self._serve()  # the other nodes wait to hear, even that there is nothing to do
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._store is not None and self.engine.nodes > 1:
            self._store.set(f"job/{self._jobs}", FAILED if error else FINISHED)
            deadline = time.monotonic() + 10
            while self._store.add("left", 0) < self.engine.nodes - 1 and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        self._store = None

    def run(self, job: Job, folder: Path) -> None:
        if not self.engine.zero_stage:
            _run_here(job, folder, self.engine)
            return
        store = self._serve()
        self._exchange.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._exchange) as shared:
            Path(shared, "job.pickle").write_bytes(pickle.dumps((job, folder, self.engine)))
            store.set(f"job/{self._jobs}", Path(shared).name)
            self._jobs += 1
            _run_ranks(Path(shared), store, self.engine)

    def follow(self) -> None:
        """What every node but the first does for the whole run."""
        from torch.distributed import DistError

        from runner.ranks.rendezvous import join

        store = join(self.engine)
        try:
            for number in count():
                while not store.check([f"job/{number}"]):
                    time.sleep(POLL_SECONDS)
                name = store.get(f"job/{number}").decode()
                if name in (FINISHED, FAILED):
                    store.add("left", 1)
                    break
                _run_ranks(self._exchange / Path(name).name, store, self.engine)
        except DistError as error:
            raise RunError("lost the connection to the first node") from error
        if name == FAILED:
            raise RunError("the run failed on the first node")

    def _serve(self) -> TCPStore:
        from runner.ranks.rendezvous import serve

        if self._store is None:
            self._store = serve(self.engine)
        return self._store


def _run_here(job: Job, folder: Path, engine: Engine) -> None:
    import torch

    from runner.ranks.group import Group

    try:
        job.run(folder, Group(), engine)
    finally:
        gc.collect()  # the next stage, or the next job of a sweep, needs the memory
        torch.cuda.empty_cache()


def _run_ranks(shared: Path, store: TCPStore, engine: Engine) -> None:
    """Starts this node's ranks and waits for them. A failure on any node ends them all."""
    failure = f"{shared.name}/failure"
    with ExitStack() as stack:
        workers = {}
        for local_rank in range(engine.ranks):
            rank = engine.node * engine.ranks + local_rank
            workers[rank] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "runner.ranks.worker", str(shared), store.host, str(store.port)],
                    stdin=subprocess.PIPE,  # never written to: it closes when this process dies
                    env=_environment(engine, rank, local_rank, store.host),
                )
            )
            stack.callback(workers[rank].kill)
        while workers and not store.check([failure]):
            time.sleep(POLL_SECONDS)
            for rank, worker in list(workers.items()):
                if worker.poll() is not None and workers.pop(rank).returncode:
                    store.compare_set(failure, "", f"rank {rank} exited with status {worker.returncode}")
    if store.check([failure]):
        raise RunError(store.get(failure).decode())


def _environment(engine: Engine, rank: int, local_rank: int, address: str) -> dict[str, str]:
    from runner.ranks.rendezvous import LOOPBACK

    defaults = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // engine.ranks))}
    if address == LOOPBACK:
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    place = {"RANK": rank, "LOCAL_RANK": local_rank, "WORLD_SIZE": engine.size, "LOCAL_WORLD_SIZE": engine.ranks}
    plugins = {"PYTHONPATH": os.pathsep.join(sys.path)}
    return defaults | dict(os.environ) | plugins | {name: str(value) for name, value in place.items()}
