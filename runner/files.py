"""Writes that readers never see half-done, and locks that die with their process."""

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


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    temporary.write_text(text, encoding="utf-8")
    temporary.replace(path)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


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
    """Holds a `flock`. If another process has it, logs `waiting` and waits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting:
                log.info(waiting)
            fcntl.flock(file, mode)
        yield
