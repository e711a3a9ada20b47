"""A run's folder: which one a command gets, and what is written there."""

import fcntl
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from runner.cache import leases, manifest
from runner.cache.keys import digest
from runner.core.files import json_text, jsonl, locked, make_private, private_folder, write_bytes, write_text
from runner.errors import RunError

RESULT = "result.json"
FORMAT = 1
RUNNING = ".running"  # a lease, for nodes that do not see the lock


def default(parent: Path, config: Mapping[str, Any]) -> Path:
    """The first folder for this config that has no result: a rerun goes on where a killed run was."""
    return next(_unfinished(parent / _identity(config)))


@contextmanager
def claim(folder: Path, config: Mapping[str, Any]) -> Iterator[tuple[Path, str]]:
    """Holds a folder, and gives it with the run's id, which stays the same until the run has finished."""
    folder = folder.expanduser()
    with ExitStack() as stack:
        if numbered := re.fullmatch(r"(.*/runs/[0-9a-f]{8})-\d+", folder.as_posix()):
            # Not named by the user, so if the same command is running there we take the next one.
            folder = next(candidate for candidate in _unfinished(Path(numbered[1])) if _take(candidate, stack))
        else:
            private_folder(folder)
            stack.enter_context(locked(folder / ".lock", waiting=f"Waiting for another job that writes to {folder}"))
            _earlier_files(folder)
        with suppress(FileNotFoundError):
            make_private(folder / ".hydra")
        note = folder / f".unfinished-{_identity(config)}"
        if not note.exists():
            write_text(note, uuid.uuid4().hex[:12])
        yield folder, note.read_text()
        note.unlink()


def _take(folder: Path, stack: ExitStack) -> bool:
    """Holds the folder until `stack` closes, if it is free."""
    private_folder(folder)
    with ExitStack() as holds, suppress(BlockingIOError):
        holds.enter_context(locked(folder / ".lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
        ours = holds.enter_context(leases.lease(folder / RUNNING))
        others = set(folder.glob(f"{RUNNING}.*")) - {ours}
        if not any(map(leases.is_renewed, others)) and not (folder / RESULT).exists():
            stack.push(holds.pop_all())
            return True
    return False


def write(
    folder: Path,
    result: Mapping[str, Any],
    inputs: Mapping[str, str],
    files: Mapping[str, list[dict[str, Any]]],
    logs: Mapping[str, object],
    figures: Mapping[str, Path],
) -> None:
    """`result.json` is written last, so a folder that has one is whole."""
    contents = {name: jsonl(lines).encode() for name, lines in files.items()}
    contents |= {name: json_text(log).encode() for name, log in logs.items()}
    contents |= {name: source.read_bytes() for name, source in figures.items()}
    earlier = _earlier_files(folder)
    given = set(_paths_in(result.get("config")))
    # Such as a reviewed forget.jsonl. It stays, so that the same command works again.
    read_here = [name for name in earlier if (folder / name).resolve() in given]

    (folder / RESULT).unlink(missing_ok=True)
    for name in dict.fromkeys([*earlier, *contents]):
        file = folder / name
        if not file.is_file() or (name in read_here and name not in contents):
            continue
        if name in read_here or ("/" not in name and file.suffix == ".jsonl"):
            _move_aside(file, unless=contents.get(name))
        else:
            file.unlink()
    for name, content in contents.items():
        write_bytes(folder / name, content, private=True)
    record = {"files": list(dict.fromkeys([*contents, *read_here])), "versions": {**inputs, **_versions(result)}}
    write_bytes(folder / RESULT, json_text({"format": FORMAT, **result, **record}).encode(), private=True)


def _versions(result: Mapping[str, Any]) -> dict[str, str | None]:
    """Those that built the stages. Where the stages differ, each version is named."""
    builds = [stage["versions"] for stage in result["stages"].values() if "versions" in stage] or [manifest.versions()]
    return {name: ", ".join(sorted({build.get(name) for build in builds} - {None})) or None for name in builds[0]}


def _paths_in(setting: object) -> Iterator[Path]:
    """Every text in a config, taken as a path."""
    if isinstance(setting, str):
        with suppress(OSError, ValueError, RuntimeError):
            yield Path(setting).expanduser().resolve()
    elif isinstance(setting, Mapping | list):
        for item in setting.values() if isinstance(setting, Mapping) else setting:
            yield from _paths_in(item)


def _move_aside(file: Path, unless: bytes | None) -> None:
    """The retrieved sets are there to be edited, so they are never deleted."""
    if file.read_bytes() != unless:
        spares = (file.with_suffix(f".{number}{file.suffix}") for number in count(1))
        file.rename(next(spare for spare in spares if not spare.exists()))


def _earlier_files(folder: Path) -> list[str]:
    """Only what an earlier run listed as its own: the user may have named a folder that holds other things."""
    if not (folder / RESULT).exists():
        return []
    with suppress(ValueError):
        match json.loads((folder / RESULT).read_bytes()):
            case {"format": int(), "stages": dict(), "files": list(files)}:
                return [name for name in files if not Path(name).is_absolute() and ".." not in Path(name).parts]
    raise RunError(f"{folder / RESULT} is not the result of a run, and would be overwritten; choose another folder")


def _unfinished(stem: Path) -> Iterator[Path]:
    folders = (Path(f"{stem}-{attempt}") for attempt in count(1))
    return (folder for folder in folders if not (folder / RESULT).exists())


def _identity(config: Mapping[str, Any]) -> str:
    return digest({name: value for name, value in config.items() if name not in ("engine", "hydra")})[:8]
