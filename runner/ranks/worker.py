"""One rank: joins its peers, runs the job that the launcher wrote, and exits."""

import logging
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

lazy import torch
lazy import torch.distributed as dist

from runner.cache import imports
from runner.errors import RunError, one_line
from runner.ranks import failures, launch
lazy from runner.ranks.group import Group

# Ranks wait for each other through whole evaluations; a rank that dies is noticed by its launcher.
COLLECTIVE_TIMEOUT = timedelta(hours=12)


def _exit_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(shared: Path, address: str, port: int) -> None:
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    # Ctrl-C, and SLURM's signals of pre-emption and of the time limit, reach every process.
    # They are the launcher's to act on.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    # NCCL connects at its first collective, and waits for that under the store's own timeout.
    store = dist.PrefixStore(
        shared.name, dist.TCPStore(address, port, timeout=COLLECTIVE_TIMEOUT, wait_for_workers=False)
    )
    rank, size, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    group = Group(rank, size, local_rank, store)
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")  # DeepSpeed's own calls
    logging.basicConfig(format="%(message)s")
    logging.getLogger("runner").setLevel(logging.INFO if group.leader else logging.WARNING)
    try:
        if not shared.is_dir():
            raise RunError(f"cannot see {shared}: all nodes must share output_root")
        imports.watch()
        job, folder, engine = pickle.loads((shared / launch.JOB).read_bytes())
        if torch.cuda.is_available():
            if engine.ranks > torch.cuda.device_count():
                raise RunError(f"engine.ranks is {engine.ranks}, but this node has {torch.cuda.device_count()} GPU(s)")
            torch.cuda.set_device(group.device)
        if group.leader:
            (shared / launch.DEVICE).write_text(launch.device_name())
        backend = "nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(
            backend, store=store, rank=group.rank, world_size=group.size, timeout=COLLECTIVE_TIMEOUT
        )
        with failures.explained(folder):
            job.run(folder, group, engine)
    except Exception as error:
        message = str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {one_line(error)}"
        if not isinstance(error, RunError):
            traceback.print_exc()
        store.compare_set("failure", "", f"rank {rank}: {message}")
        threading.Event().wait()  # the launcher ends all ranks at once, which spares the others a traceback
    group.wait_for_all()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
