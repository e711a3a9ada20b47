"""A job with its place in the cache. A run needs nothing else to get a job's output."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.cache import manifest
from runner.cache.keys import Key, digest
from runner.cache.store import NAME, Entry, InputChanged, Store
from runner.errors import RunError
from runner.records import Example


class CachedJob:
    """Making one keys the job and writes nothing. `entry.done` says whether it is a sound hit."""

    def __init__(self, store: Store, kind: str, job: object) -> None:
        self.job, self._key = job, Key(job)
        self.entry = store.entry(kind, self._key.value)

    @property
    def entries(self) -> list[Entry]:
        """Its own and those that it reads, in any cache. Hold each with `in_use` before asking whether it is done."""
        paths = [*map(Path, filter(_is_absolute, self._key.places)), *self._key.files]
        return [self.entry, *(entry for path in paths for entry in Entry.containing(path))]

    def ensure(self, run: Callable[[Path], str | None]) -> dict[str, Any]:
        """Builds it unless it is a hit, and gives its record for `result.json`.

        `run` writes the output into a folder, and names the device that it used.
        """

        def build(folder: Path) -> dict[str, Any]:
            self._key.verify()
            origins = self._origins()
            device = run(folder)
            try:
                self._key.verify()
            except RunError as error:
                raise InputChanged(str(error)) from error
            return {"device": device, **origins}

        started = time.monotonic()
        cached = self.entry.ensure(build)
        facts = manifest.read(self.entry.path)
        return {
            "cached": cached,
            "seconds": 0.0 if cached else round(time.monotonic() - started, 1),
            "path": str(self.entry.path),
            "versions": facts["versions"],
            "device": facts.get("device"),
        }

    def _origins(self) -> dict[str, Any]:
        inputs = dict(_inputs(self.job, "")) | {str(file): content for file, content in self._key.files.items()}
        entries = {name for content in inputs.values() if isinstance(content, str) for name in NAME.findall(content)}
        return {"entries": sorted(entries | {entry.name for entry in self.entries[1:]}), "inputs": inputs}


def _is_absolute(place: str) -> bool:
    """Jobs name folders by their whole paths. Other text in `compare=False` fields is a label or a hub name."""
    return place.startswith("/") and "\n" not in place


def _inputs(value: object, where: str) -> Iterator[tuple[str, object]]:
    """By their places in the job: each model's or entry's `content`, and a hash of each set of rows."""
    if isinstance(value, list | tuple):
        if value and isinstance(value[0], Example):
            yield where, {"rows": len(value), "digest": digest(value)}
            return
        value = dict(enumerate(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        value = {field.name: getattr(value, field.name) for field in fields}
        elsewhere = any(not field.compare and field.name != "label" for field in fields)
        if elsewhere and isinstance(value.get("content"), str):  # it stands for a model or an entry
            yield where, value.pop("content")
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _inputs(item, f"{where}.{name}".lstrip("."))
