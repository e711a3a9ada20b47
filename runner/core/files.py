"""Writes that readers never see half-done, private modes, and locks that die with their process."""

import fcntl
import json
import logging
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


def shared() -> bool:
    """Whether the user asked that the umask alone decide who can read the cache and the runs."""
    return os.environ.get("UNLEARN_SHARED", "").lower() in ("1", "true", "yes")


def private_folder(path: Path) -> None:
    """A folder that exists keeps its mode: it may be the user's, and hold other things."""
    path.mkdir(0o777 if shared() else 0o700, parents=True, exist_ok=True)


def make_private(*paths: Path) -> None:
    """Links are left alone, because the file behind one may be the user's."""
    for path in () if shared() else paths:
        status = path.lstat()
        if not path.is_symlink() and (path.is_dir() or status.st_nlink == 1):
            path.chmod(status.st_mode & ~0o077)


def write_bytes(path: Path, content: bytes, *, private: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    temporary.touch(0o600 if private and not shared() else 0o666)
    temporary.write_bytes(content)
    temporary.replace(path)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def json_text(value: object) -> str:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    write_text(path, json_text(value))


def jsonl(rows: Iterable[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, jsonl(rows))


def write_at(path: Path, parts: Mapping[int, memoryview]) -> None:
    """Writes each part at its offset. Memory maps of one file would not stay coherent between nodes."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        for offset, part in parts.items():
            file.seek(offset)
            file.write(part)
        file.flush()
        os.fsync(file.fileno())


def read_jsonl(path: Path) -> list[dict[str, Any]]:
    """The complete lines of a file, which may still be growing."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX, waiting: str | None = None) -> Iterator[None]:
    """Holds a `flock`. If another process has it, logs `waiting` and waits.

    On some cluster file systems it keeps out only the processes of the same node.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting:
                log.info(waiting)
            fcntl.flock(file, mode)
        yield
