"""Cache keys: a hash of a job's settings, its inputs' content and the code that it runs."""

import ast
import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from runner.errors import RunError
from runner.files import write_text

PACKAGE = Path(__file__).parent
PLAIN = (str, int, type(None))

_first_seen: dict[Path, str] = {}  # each source file's digest


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


def key(job: object) -> str:
    """Covers every dataclass in `job`: its fields, but for `compare=False` ones, and its source."""
    classes: set[type] = set()
    settings = _describe(job, classes)
    modules = {base.__module__ for cls in classes for base in cls.__mro__ if base is not object}
    return digest([settings, sorted(_sources(modules))])[:24]


def folder_digest(folder: Path, memo: Path, patterns: Iterable[str] = ("**/*",)) -> str:
    files = sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())
    return digest([(file.relative_to(folder).as_posix(), _file_digest(file, memo)) for file in files])


def _file_digest(file: Path, memo: Path) -> str:
    # Weights take minutes to hash, so their hashes are remembered. Any write changes ctime, even
    # one that puts mtime back. Small files could be written twice within one tick of that clock.
    stat = file.stat()
    known = memo / digest([str(file.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    if known.exists():
        return known.read_text()
    with file.open("rb") as stream:
        value = hashlib.file_digest(stream, "sha256").hexdigest()
    if stat.st_size > 2**26:
        write_text(known, value)
    return value


def _describe(value: object, classes: set[type]) -> object:
    if isinstance(value, PLAIN):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        classes.add(kind := type(value))
        return [kind.__module__, kind.__qualname__, *(_describe(getattr(value, own), classes) for own in _fields(kind))]
    if isinstance(value, list | tuple):
        return [_describe(item, classes) for item in value]
    if isinstance(value, Mapping):
        return {name: _describe(value[name], classes) for name in sorted(value)}
    if isinstance(value, Path):
        if not value.is_file():
            raise RunError(f"'{value}' is not a file")
        return hashlib.sha256(value.read_bytes()).hexdigest()
    return value


@cache
def _fields(kind: type) -> list[str]:
    """Their names need not enter the key, because the class's source does."""
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def _sources(modules: set[str]) -> set[str]:
    """Digests of these modules and of all the code beside them that they import, at any depth."""
    pending = [(name, Path(file)) for name in modules if (file := getattr(sys.modules[name], "__file__", None))]
    seen: dict[Path, str] = {}
    while pending:
        name, file = pending.pop()
        if file not in seen and name.split(".")[0] not in sys.stdlib_module_names:
            seen[file], imported = _read_module(name, file, file.read_bytes())
            if _first_seen.setdefault(file, seen[file]) != seen[file]:
                # Modules are imported at different times, so nobody can say which version would run.
                raise RunError(f"{file} was edited while the program ran; run the command again")
            pending += imported
    return set(seen.values())


@cache
def _read_module(name: str, file: Path, source: bytes) -> tuple[str, list[tuple[str, Path]]]:
    tree = ast.parse(source)
    package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
    root = file.parents[len(package)]
    installed = root.name in ("site-packages", "dist-packages")
    found = []
    for parts in _imports(tree, package):
        if parts[0] == PACKAGE.name:
            stem = PACKAGE.parent.joinpath(*parts)
        elif not installed or parts[:1] == package[:1]:
            stem = root.joinpath(*parts)
        else:
            continue
        found += [(".".join(parts), path) for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    # Hashing the syntax tree lets comments and layout change for free.
    return digest([name, ast.unparse(tree)]), found


def _imports(tree: ast.Module, package: list[str]) -> Iterator[list[str]]:
    """Every dotted name that an import statement could load as a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = []
            if isinstance(node, ast.ImportFrom):
                base = package[: len(package) - node.level + 1] if node.level else []
                base += node.module.split(".") if node.module else []
            for alias in node.names:
                parts = base + alias.name.split(".")
                yield from (parts[:length] for length in range(1, len(parts) + 1))
