"""Where launchers and ranks meet: a torch `TCPStore`, served by the first node."""

import logging
import os
import socket
import subprocess
import time
from datetime import timedelta
from functools import cache

from torch.distributed import DistError, TCPStore

from runner.errors import RunError, one_line
from runner.ranks.engine import Engine

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
JOIN_TIMEOUT = timedelta(minutes=15)
DEFAULT_PORT = 29500
POLL_SECONDS = 0.1


class Meeting:
    """The store, and a numbered series of messages from the first node to the others."""

    def __init__(self, address: str, port: int, nodes: int, first: bool) -> None:
        self._others, self._messages = nodes - 1, 0
        if self._others:
            log.info("Waiting for %d nodes to meet at %s:%d", nodes, address, port)
        try:
            listening = None
            if first:  # left to itself, the store would listen on every interface
                listener = socket.create_server((address, port))
                port, listening = listener.getsockname()[1], listener.detach()
            self.store = TCPStore(address, port, nodes, first, JOIN_TIMEOUT, master_listen_fd=listening)
        except (OSError, DistError) as error:
            raise RunError(f"cannot gather {nodes} node(s) at {address}:{port}: {one_line(error)}") from error

    def announce(self, message: str) -> None:
        self._messages += 1
        self.store.set(f"message/{self._messages}", message)

    def heard_by_all(self) -> bool:
        return self.store.add(f"heard/{self._messages}", 0) == self._others

    def listen(self) -> str:
        self._messages += 1
        while not self.store.check([f"message/{self._messages}"]):
            time.sleep(POLL_SECONDS)
        message = self.store.get(f"message/{self._messages}").decode()
        self.store.add(f"heard/{self._messages}", 1)
        return message


def meeting(engine: Engine) -> Meeting:
    return _meeting(*_endpoint(engine), engine.nodes, engine.node == 0)


_meeting = cache(Meeting)  # one per process, so that the jobs of a sweep never race for its port


def _endpoint(engine: Engine) -> tuple[str, int]:
    if engine.nodes == 1:
        return LOOPBACK, 0
    # Two SLURM jobs may share a node, so each takes a port of its own.
    port = engine.port or DEFAULT_PORT + int(os.environ.get("SLURM_JOB_ID", 0)) % 2000
    if engine.address:
        return engine.address, port
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise RunError("engine.nodes is above 1 outside srun, so engine.address must name the first node")
    hosts = subprocess.check_output(["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]], text=True)
    first = hosts.split()[0]
    if socket.gethostbyname(first).startswith("127."):
        raise RunError(f"the name {first} resolves to loopback here; give that node's address as engine.address")
    return first, port
