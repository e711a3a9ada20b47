"""A run's folder: which one a command gets, and what is written there."""

import fcntl
import json
import platform
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from runner.errors import RunError
from runner.files import jsonl, locked, write_json, write_text
from runner.keys import digest

RESULT = "result.json"
FORMAT = 1
LIBRARIES = ("unlearn-runner", "torch", "transformers", "datasets", "peft", "deepspeed")


def default(parent: Path, config: Mapping[str, Any]) -> Path:
    """The first folder for this config that has no result: a rerun goes on where a killed run was."""
    return next(_unfinished(parent / _identity(config)))


@contextmanager
def claim(folder: Path, config: Mapping[str, Any]) -> Iterator[tuple[Path, str]]:
    """Holds a folder, and gives it with the run's id, which stays the same until the run has finished."""
    with ExitStack() as stack:
        if numbered := re.fullmatch(r"(.*/runs/[0-9a-f]{8})-\d+", folder.as_posix()):
            # Not named by the user, so if the same command is running there we take the next one.
            for candidate in _unfinished(Path(numbered[1])):
                with suppress(BlockingIOError):
                    stack.enter_context(locked(candidate / ".lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
                    if not (candidate / RESULT).exists():
                        folder = candidate
                        break
        else:
            stack.enter_context(locked(folder / ".lock", waiting=f"Waiting for another job that writes to {folder}"))
            _earlier_files(folder)
        note = folder / f".unfinished-{_identity(config)}"
        if not note.exists():
            write_text(note, uuid.uuid4().hex[:12])
        yield folder, note.read_text()
        note.unlink()


def write(
    folder: Path,
    result: Mapping[str, Any],
    inputs: Mapping[str, str],
    files: Mapping[str, list[dict[str, Any]]],
    logs: Mapping[str, object],
    figures: Mapping[str, Path],
) -> None:
    """`result.json` is written last, so a folder that has one is whole."""
    _remove_earlier_run(folder)
    for name, lines in files.items():
        if "/" not in name:
            _keep_reviewed(folder / name, jsonl(lines))
        write_text(folder / name, jsonl(lines))
    for name, log in logs.items():
        write_json(folder / name, log)
    for name, source in figures.items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, folder / name)
    versions = {"python": platform.python_version(), **inputs} | {name: _version(name) for name in LIBRARIES}
    write_json(folder / RESULT, {"format": FORMAT, **result, "files": [*files, *logs, *figures], "versions": versions})


def _keep_reviewed(file: Path, new: str) -> None:
    """The retrieved sets are there to be edited, so a file with other content is moved aside."""
    if file.exists() and file.read_bytes() != new.encode():
        spares = (file.with_suffix(f".{number}.jsonl") for number in count(1))
        file.rename(next(spare for spare in spares if not spare.exists()))


def _remove_earlier_run(folder: Path) -> None:
    """Only what that run listed as its own: the user may have named a folder that holds other things."""
    earlier = _earlier_files(folder)
    (folder / RESULT).unlink(missing_ok=True)
    for file in (
        file
        for pattern in ("examples/*/*", "curves/*", "request/*", "detect/*", "*.json")
        for file in folder.glob(pattern)
    ):
        if file.relative_to(folder).as_posix() in earlier:
            file.unlink()


def _earlier_files(folder: Path) -> list[str]:
    if not (folder / RESULT).exists():
        return []
    with suppress(ValueError):
        match json.loads((folder / RESULT).read_bytes()):
            case {"format": int(), "stages": dict(), "files": list(files)}:
                return files
    raise RunError(f"{folder / RESULT} is not the result of a run, and would be overwritten; choose another folder")


def _unfinished(stem: Path) -> Iterator[Path]:
    folders = (Path(f"{stem}-{attempt}") for attempt in count(1))
    return (folder for folder in folders if not (folder / RESULT).exists())


def _identity(config: Mapping[str, Any]) -> str:
    return digest({name: value for name, value in config.items() if name not in ("engine", "hydra")})[:8]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
