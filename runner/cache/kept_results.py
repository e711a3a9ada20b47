"""Which entries the results that a user has kept still name."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runner.cache.keys import digest
from runner.cache.store import NAME, Entry, Store
from runner.core.files import write_json

NOTES = "results"


def record(result: Path, entries: Iterable[Entry]) -> None:
    """Tells each entry's cache of this result file, which may lie anywhere. Call it while the entries are held."""
    result, entries = result.resolve(), set(entries)
    for root in {entry.root for entry in entries}:
        names = sorted(entry.name for entry in entries if entry.root == root)
        if os.access(root, os.W_OK):
            write_json(root / NOTES / f"{digest(result)[:24]}.json", {"result": str(result), "entries": names})


def named_entries(store: Store, result_name: str) -> set[str]:
    """By recorded results that still exist, and by all results under the output root, however they came there."""
    names = set()
    for file in (store.root / NOTES).glob("*.json"):
        note = json.loads(file.read_bytes())
        with suppress(FileNotFoundError, NotADirectoryError):
            with suppress(PermissionError):  # another user's result may well be there
                os.stat(note["result"])
            names.update(note["entries"])
    visited = {store.root.resolve()}
    for folder, subfolders, files in store.root.parent.walk(follow_symlinks=True):
        if folder.resolve() in visited:
            subfolders.clear()
        elif result_name in files:
            with suppress(FileNotFoundError, PermissionError):
                names.update(NAME.findall((folder / result_name).read_text(errors="replace")))
        visited.add(folder.resolve())
    return names
