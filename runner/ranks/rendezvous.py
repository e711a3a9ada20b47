"""Where launchers and ranks meet: a torch `TCPStore`, served by the first node."""

import os
import socket
import subprocess
from datetime import timedelta

from torch.distributed import DistError, TCPStore

from runner.errors import RunError, one_line
from runner.ranks.engine import Engine

LOOPBACK = "127.0.0.1"
JOIN_TIMEOUT = timedelta(minutes=15)
DEFAULT_PORT = 29500


def serve(engine: Engine) -> TCPStore:
    address, port = _endpoint(engine)
    try:
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((address, port))
        port = listener.getsockname()[1]
        return TCPStore(address, port, engine.nodes, True, JOIN_TIMEOUT, master_listen_fd=listener.detach())
    except (OSError, DistError) as error:
        raise RunError(f"cannot gather {engine.nodes} node(s) at {address}:{port}: {one_line(error)}") from error


def join(engine: Engine) -> TCPStore:
    address, port = _endpoint(engine)
    try:
        return TCPStore(address, port, engine.nodes, False, JOIN_TIMEOUT)
    except DistError as error:
        raise RunError(f"cannot reach the first node at {address}:{port}: {one_line(error)}") from error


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
    return hosts.split()[0], port
