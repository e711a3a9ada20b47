"""A run's folder: which one a command gets, and what is written there."""

import json
import platform
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from runner.files import locked, read_jsonl, write_json, write_jsonl, write_text
from runner.keys import digest

RESULT = "result.json"
FORMAT = 1
LIBRARIES = ("unlearn-runner", "torch", "transformers", "datasets", "peft", "deepspeed")


def default(parent: Path, config: Mapping[str, Any]) -> Path:
    """The first folder for this config that has no result: a rerun goes on where a killed run was."""
    folders = (parent / f"{_identity(config)}-{attempt}" for attempt in count(1))
    return next(folder for folder in folders if not (folder / RESULT).exists())


@contextmanager
def claim(folder: Path, config: Mapping[str, Any]) -> Iterator[str]:
    """Holds the folder and gives the run's id, which stays the same until the run has finished."""
    with locked(folder / ".lock", waiting=f"Waiting for another job that is writing to {folder}"):
        note = folder / f".unfinished-{_identity(config)}"
        if not note.exists():
            write_text(note, uuid.uuid4().hex[:12])
        yield note.read_text()
        note.unlink()


def write(
    folder: Path,
    config: Mapping[str, Any],
    model: str,
    stages: Mapping[str, Any],
    metrics: Mapping[str, float],
    rows: Mapping[str, Mapping[str, list[dict[str, Any]]]],
    curves: Mapping[str, Path],
) -> None:
    """`result.json` is written last, so a folder that has one is whole."""
    files = {f"examples/{role}/{split}.jsonl": own for role, splits in rows.items() for split, own in splits.items()}
    files |= {f"curves/{stage}.jsonl": read_jsonl(path) for stage, path in curves.items()}
    _remove_earlier_run(folder)
    for name, lines in files.items():
        write_jsonl(folder / name, lines)
    versions = {"python": platform.python_version(), "model": model} | {name: _version(name) for name in LIBRARIES}
    result = {"metrics": metrics, "stages": stages, "files": list(files), "config": config, "versions": versions}
    write_json(folder / RESULT, {"format": FORMAT, **result})


def _remove_earlier_run(folder: Path) -> None:
    """Only what that run listed as its own: the user may have named a folder that holds other things."""
    if (folder / RESULT).exists():
        earlier = json.loads((folder / RESULT).read_bytes()).get("files", [])
        (folder / RESULT).unlink()
        for file in (*folder.glob("examples/*/*.jsonl"), *folder.glob("curves/*.jsonl")):
            if file.relative_to(folder).as_posix() in earlier:
                file.unlink()


def _identity(config: Mapping[str, Any]) -> str:
    return digest({name: value for name, value in config.items() if name not in ("engine", "hydra")})[:8]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
