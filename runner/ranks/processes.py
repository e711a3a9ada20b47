"""Starts one node's ranks for a job and watches them. A failure on any node ends them all."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from torch.distributed import PrefixStore, Store, TCPStore

from runner.errors import RunError
from runner.ranks.engine import Engine
from runner.ranks.failures import exit_message
from runner.ranks.rendezvous import LOOPBACK, POLL_SECONDS

SILENCE_SECONDS = 30


def run_ranks(shared: Path, server: TCPStore, engine: Engine) -> None:
    store = PrefixStore(shared.name, server)
    pulses = Pulses(store, engine)
    with ExitStack() as stack:
        workers = {}
        for local_rank in range(engine.ranks):
            rank = engine.node * engine.ranks + local_rank
            workers[rank] = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "runner.ranks.worker", str(shared), server.host, str(server.port)],
                    stdin=subprocess.PIPE,  # never written to: it closes when this process dies
                    env=_environment(engine, rank, local_rank, server.host),
                )
            )
            stack.callback(workers[rank].kill)
        while workers and not store.check(["failure"]):
            time.sleep(POLL_SECONDS)
            for rank, worker in list(workers.items()):
                if worker.poll() is not None and workers.pop(rank).returncode:
                    store.compare_set("failure", "", exit_message(rank, worker.returncode))
            for node in pulses.silent_nodes():
                store.compare_set("failure", "", f"node {node} has not answered for {SILENCE_SECONDS} seconds")
    if store.check(["failure"]):
        raise RunError(store.get("failure").decode())


class Pulses:
    """A launcher that dies cannot report it, so each keeps counting and the first node watches the counts."""

    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._node = store, engine.node
        self._last = {node: (0, time.monotonic()) for node in range(1, engine.nodes) if engine.node == 0}

    def silent_nodes(self) -> list[int]:
        self._store.add(f"pulse/{self._node}", 1)
        for node, (count, _) in self._last.items():
            if (latest := self._store.add(f"pulse/{node}", 0)) != count:
                self._last[node] = (latest, time.monotonic())
        return [node for node, (_, heard) in self._last.items() if time.monotonic() - heard > SILENCE_SECONDS]


def _environment(engine: Engine, rank: int, local_rank: int, address: str) -> dict[str, str]:
    threads = max(1, len(os.sched_getaffinity(0)) // engine.ranks)
    place = {"RANK": rank, "LOCAL_RANK": local_rank, "WORLD_SIZE": engine.size, "LOCAL_WORLD_SIZE": engine.ranks}
    environment = {"OMP_NUM_THREADS": threads, **os.environ, **place, "PYTHONPATH": os.pathsep.join(sys.path)}
    if address == LOOPBACK:
        environment |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {name: str(value) for name, value in environment.items()}
