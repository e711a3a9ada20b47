"""Copies a model out of the cache, without ever replacing something of the user's."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from runner.cache.keys import NOTES
from runner.errors import RunError, one_line
from runner.lm.contents import INDEX, harmless_files, repository, side_files, weight_files
from runner.records import Checkpoint

RECEIPT = ".unlearn-export.json"  # each file's hash, by which an unchanged export is recognised


def check_destination(path: Path, inputs: Iterable[Checkpoint], cache: Path) -> None:
    """Call it before any work, so that a mistake does not cost a training run."""
    path = path.expanduser().resolve()
    parts = [part for model in inputs for part in (model, model.base, model.tokenizer) if part and not part.revision]
    for folder, what in [(cache, "the cache"), *((Path(part.path), "an input model") for part in parts)]:
        folder = folder.expanduser().resolve()
        if path.is_relative_to(folder) or folder.is_relative_to(path):
            raise RunError(f"cannot export to '{path}': it overlaps {what}, '{folder}'; name another folder")
    # The folder is replaced as a whole.
    if path.is_mount() or Path.cwd().is_relative_to(path):
        raise RunError(f"cannot export to '{path}': it is a mount point or in use; name a new folder inside it")
    _check_replaceable(path)
    parent = next(parent for parent in path.parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise RunError(f"cannot export to '{path}': '{parent}' is not a folder that you can write to")


def check_holds_no_data(model: Checkpoint, data_settings: Iterable[object]) -> None:
    """A trained model has its input's text files, such as the licence, and must not take the data along."""
    if model.revision:  # it is on the hub
        return
    data = {Path(value).expanduser().resolve() for value in data_settings if isinstance(value, str | Path)}
    for name, files in side_files(model).items():
        if (file := Path(files.path, name)) in data or file.parent in data:
            raise RunError(f"{file} is data, and would be copied with the model's files; move it out of that folder")


def export(model: Checkpoint, original: Checkpoint, path: Path) -> Path:
    """The folder appears whole or not at all."""
    path, files = path.expanduser().resolve(), repository(model)
    names = [*weight_files(files), *[INDEX] * (INDEX in files), *harmless_files(files)]
    # A README or a licence is in no cache key, so the cached copy may be out of date.
    sources = {name: files for name in names if not NOTES.fullmatch(name)}
    sources |= {name: holder for name, holder in side_files(original).items() if NOTES.fullmatch(name)}
    new, old = (path.with_name(f".{path.name}.{uuid.uuid4().hex}") for _ in range(2))
    try:
        for name, holder in sources.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(holder.file(name), new / name)
        (new / RECEIPT).write_text(json.dumps(_hashes(new), indent=1) + "\n")
        _check_replaceable(path)  # again, because hours may have passed
        if path.exists():
            path.rename(old)
        new.rename(path)
    except OSError as error:
        raise RunError(f"cannot export to '{path}': {one_line(error)}; the model is in '{model.path}'") from error
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
    return path


def _check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise RunError(f"cannot export to '{path}': it is a file; name a new or empty folder")
    try:
        if not path.exists() or not any(path.iterdir()) or json.loads((path / RECEIPT).read_bytes()) == _hashes(path):
            return
        cause = "the files of an earlier export have been changed"
    except OSError, ValueError:
        cause = "it holds other files"
    raise RunError(f"cannot export to '{path}': {cause}; move them away, or name a new or empty folder")


def _hashes(folder: Path) -> dict[str, str]:
    entries = sorted(entry for entry in folder.rglob("*") if entry != folder / RECEIPT)
    return {entry.relative_to(folder).as_posix(): _hash(entry) if entry.is_file() else "" for entry in entries}


def _hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
