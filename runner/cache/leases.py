"""Files by which a process says that it is still at work. Other nodes see them even where locks are local."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RENEW_SECONDS = 5
SILENT_SECONDS = 90  # a network file system may show an old time for a minute
EXPIRED_SECONDS = 15 * 60


@contextmanager
def lease(stem: Path) -> Iterator[Path]:
    """Keeps a new file, STEM.ID, fresh. It is never made again if somebody takes it away."""
    file, ended = Path(f"{stem}.{uuid.uuid4().hex[:12]}"), threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(OSError):
                os.utime(file)

    try:
        file.write_text(f"{_machine()} {os.getpid()}")
        threading.Thread(target=renew, daemon=True).start()
        yield file
    finally:
        ended.set()
        file.unlink(missing_ok=True)


def may_be_held(file: Path) -> bool:
    """Answers at once, and in doubt says yes."""
    try:
        running = _running_here(file)
        return time.time() - file.stat().st_mtime < EXPIRED_SECONDS if running is None else running
    except FileNotFoundError:
        return False


def is_renewed(file: Path) -> bool:
    """Watches the lease until its holder renews it, or has been silent for too long."""
    with suppress(FileNotFoundError):
        renewed = file.stat().st_mtime
        deadline = min(renewed, time.time()) + SILENT_SECONDS
        while _running_here(file) is not False and time.time() < deadline:
            if file.stat().st_mtime != renewed:
                return True
            time.sleep(RENEW_SECONDS / 10)
    return False


def _running_here(file: Path) -> bool | None:
    """None if the holder is on another machine."""
    machine, _, process = file.read_text().rpartition(" ")
    if machine != _machine():
        return None
    try:
        with suppress(PermissionError):  # another user's
            os.kill(int(process), 0)
    except ProcessLookupError:
        return False
    return True


def _machine() -> str:
    """Containers can share a host's name and still number their processes apart."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"
