"""An entry's `manifest.json`: its files, what built it, and what it was built from."""

import json
import platform
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
lazy from importlib import metadata

from runner.cache.imports import LIBRARIES
from runner.core.files import write_json

MANIFEST = "manifest.json"
CHECKSUM_BYTES = 2**22  # of larger files only the size is checked, so that a hit reads no weights


def write(folder: Path, files: list[Path], facts: Mapping[str, Any]) -> None:
    listed = {file.relative_to(folder).as_posix(): _measure(file) for file in files if file != folder / MANIFEST}
    write_json(folder / MANIFEST, {"format": 1, "files": listed, "versions": versions(), **facts})


def read(folder: Path) -> dict[str, Any]:
    return json.loads((folder / MANIFEST).read_bytes())


def damage(folder: Path) -> str | None:
    """What is wrong with an entry, if anything. Files that somebody added do no harm."""
    try:
        for name, measures in read(folder)["files"].items():
            if _measure(folder / name) != measures:
                return f"{name} has changed"
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        return f"{Path(error.filename).name} is missing"
    except ValueError, LookupError, TypeError, AttributeError:
        return f"{MANIFEST} cannot be read"
    return None


def _measure(file: Path) -> dict[str, int]:
    size = file.stat().st_size
    return {"size": size, "crc32": zlib.crc32(file.read_bytes())} if size <= CHECKSUM_BYTES else {"size": size}


@cache  # a process keeps running the libraries that it has loaded, even after an upgrade
def versions() -> dict[str, str | None]:
    return {"python": platform.python_version()} | {name: _version(name) for name in ("unlearn-runner", *LIBRARIES)}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
