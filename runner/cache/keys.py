"""Cache keys: a hash of a job's settings, its inputs' content and the code that it runs."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from runner.cache import sources
from runner.cache.live_code import LiveCode, importable
from runner.cache.store import NAME
from runner.core.files import write_text
from runner.errors import RunError

PLAIN = (str, int, float, type(None))
# Files beside a model that no loader reads. Any other could be, such as merges.txt or a processor's settings.
NOTES = re.compile(
    r"(.*/)?(\..*|__pycache__/.*|(readme|licen[cs]e|notice|notes?|changelog|todo)[\w-]*(\.txt)?"
    r"|.*(~|\.(md|rst|pdf|html|png|jpe?g|gif|svg|log|out|err|ipynb|bak|cff)))|manifest\.json",
    re.IGNORECASE,
)


class _Hashed(NamedTuple):
    digest: str
    memo: Path
    patterns: tuple[str, ...]


_hashed_folders: dict[str, _Hashed] = {}  # so that a key can look at its folders again


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def key(job: object) -> str:
    return Key(job).value


class Key:
    """Covers every dataclass in a job: its fields, but for `compare=False` ones, and its code."""

    def __init__(self, job: object) -> None:
        self.files: dict[Path, str] = {}  # those in `Path` fields, with their digests
        self.places: set[str] = set()  # the text of `compare=False` fields, which say where inputs lie
        self._classes: set[type] = set()
        self._live = LiveCode()
        settings = self._describe(job)
        classes = {base for cls in self._classes for base in cls.__mro__}
        self._modules = {cls.__module__ for cls in classes if importable(cls)}
        in_memory = sorted(self._live.digest(cls) for cls in classes if not importable(cls))
        self._sources = sources.reachable(self._modules, self._live.imports)
        self._folders = {place: _hashed_folders[place] for place in self.places if place in _hashed_folders}
        code = sorted(source.digest for source in self._sources.values())
        self.value = digest([settings, in_memory, code])[:24]

    def verify(self) -> None:
        """Raises if the key no longer stands for the files that the job reads, its source files included."""
        try:
            code = sources.reachable(self._modules, self._live.imports)
            changed = [str(source.file) for name, source in self._sources.items() if code.get(name) != source]
            changed += [str(file) for file, content in self.files.items() if _content(file) != content]
            for folder, hashed in self._folders.items():
                if _hash_folder(Path(folder), hashed.memo, hashed.patterns) != hashed.digest:
                    changed.append(folder)
        except FileNotFoundError as error:
            changed = [error.filename]
        if changed:
            raise RunError(f"{changed[0]} changed while the program ran; run the command again")

    def _describe(self, value: object) -> object:
        if isinstance(value, PLAIN):
            return value
        if isinstance(value, list | tuple):
            return [self._describe(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            self._classes.add(cls := type(value))
            compared, others = _fields(cls)
            for name in others:
                if isinstance(place := getattr(value, name), str | Path):
                    self.places.add(str(place))
            return [cls.__module__, cls.__qualname__, *[self._describe(getattr(value, name)) for name in compared]]
        if isinstance(value, Mapping):
            return [[name, self._describe(item)] for name, item in value.items()]  # in order, which can matter
        if isinstance(value, Path):
            if NAME.fullmatch(value.name):  # another job's folder, whose name is its key
                self.places.add(str(value))
                return value.name
            if not value.is_file():
                raise RunError(f"'{value}' is not a file")
            self.files[value] = _content(value)
            return self.files[value]
        return self._live.digest(value)


@cache
def _fields(cls: type) -> tuple[list[str], list[str]]:
    """The compared fields, and the others. Their names need not enter the key, because the class's code does."""
    fields = dataclasses.fields(cls)
    return [field.name for field in fields if field.compare], [field.name for field in fields if not field.compare]


def folder_digest(folder: Path, memo: Path, patterns: Iterable[str] = ("**/*",)) -> str:
    """Of the files that match, less a model's README and the like. `memo` remembers the hashes of large files."""
    patterns = tuple(patterns)
    value = _hash_folder(folder, memo, patterns)
    _hashed_folders[str(folder)] = _hashed_folders[str(folder.resolve())] = _Hashed(value, memo, patterns)
    return value


def _hash_folder(folder: Path, memo: Path, patterns: Iterable[str]) -> str:
    names = {file.relative_to(folder).as_posix() for glob in patterns for file in folder.glob(glob) if file.is_file()}
    if any(folder.glob("*config.json")):
        names = {name for name in names if not NOTES.fullmatch(name)}
    return digest([(name, _file_digest(folder / name, memo)) for name in sorted(names)])


def _file_digest(file: Path, memo: Path) -> str:
    # Weights take minutes to hash, so their hashes are remembered. Any write changes ctime, even
    # one that puts mtime back. Small files could be written twice within one tick of that clock.
    stat = file.stat()
    known = memo / digest([str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    if known.exists():
        return known.read_text()
    value = _content(file)
    if stat.st_size > 2**26:
        write_text(known, value)
    return value


def _content(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
