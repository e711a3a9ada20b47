"""The source files that a job's code can reach through imports, hashed without docstrings, comments and layout."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, NamedTuple

lazy import psutil

from runner.cache import imports
from runner.cache.imports import OURS, Load, is_library
from runner.errors import RunError
lazy from runner.cache.live_code import LiveCode

# Where an output is kept does not decide it.
CACHE_CODE = f"{OURS}.cache."


class Source(NamedTuple):
    file: Path
    digest: str
    imports: tuple[str, ...]  # dotted names, of modules or of things in them


def reachable(modules: Iterable[str], imported: Iterable[str] = ()) -> dict[str, Source]:
    """By module name. `modules` count even if they are installed; what is `imported` counts unless it is a library."""
    sources = _walk(modules, imported)
    for name, source in sources.items():
        if name in sys.modules and source.file.suffix == ".py" and not _runs_as_written(name, source):
            raise RunError(
                f"{source.file}, or a file that it imports, was edited while the program ran; run the command again, "
                f"or in a notebook call importlib.reload on the module {name}"
            )
    return sources


def _walk(modules: Iterable[str], imported: Iterable[str] = ()) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    pending = [(name, name.partition(".")[0]) for name in modules] + [(name, "") for name in imported]
    seen = set()
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        for name, file in _files_run_by(*item):
            if name not in sources:
                sources[name] = _parse(name, file, file.read_bytes())
                pending += [(other, name.partition(".")[0]) for other in sources[name].imports]
    return sources


def _files_run_by(dotted: str, importer: str) -> Iterator[tuple[str, Path]]:
    """The modules along a dotted name that count when the top-level package `importer` imports it."""
    top = dotted.partition(".")[0]
    if top == OURS:
        yield from _our_file(dotted)
    elif importer != OURS and top not in imports.LIBRARIES:
        for name, spec in _specs(dotted):
            if spec.has_location and spec.origin:
                if is_library(name, spec.origin) and (top != importer or top in sys.stdlib_module_names):
                    return
                yield name, Path(spec.origin)


@cache
def _our_file(dotted: str) -> list[tuple[str, Path]]:
    """Only the module that holds the name. The packages above it may offer the whole program, reports included."""
    name, spec = list(_specs(dotted))[-1]
    counts = name != OURS and not f"{name}.".startswith(CACHE_CODE)
    return [(name, Path(spec.origin))] if counts and spec.origin else []


def _specs(dotted: str) -> Iterator[tuple[str, ModuleSpec]]:
    """Finds each module along a dotted name, as an import would, and runs none of them."""
    name, folders = "", None
    for part in dotted.split("."):
        name = f"{name}.{part}".lstrip(".")
        if name in sys.modules:
            spec = None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
        else:
            spec = PathFinder.find_spec(part, folders) if folders else importlib.util.find_spec(name)
        if spec:
            yield name, spec
        if not spec or not (folders := list(spec.submodule_search_locations or ())):
            return


@cache
def _parse(name: str, file: Path, content: bytes) -> Source:
    if file.suffix != ".py":  # compiled
        return Source(file, hashlib.sha256(content).hexdigest(), ())
    try:
        tree = ast.parse(content)
    except SyntaxError as error:
        raise RunError(f"{file}, line {error.lineno}: {error.msg}") from error
    package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
    found = list(_imported_by_call(tree)) if b"import_module" in content or b"__import__" in content else []
    reads_docstrings = b"__doc__" in content or b"getdoc" in content
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            found += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
        elif hasattr(node, "body") and not reads_docstrings:
            node.body = [statement for statement in node.body if not _does_nothing(statement)]
    return Source(file, hashlib.sha256(f"{name}\n{ast.unparse(tree)}".encode()).hexdigest(), tuple(found))


def _statements(node: ast.AST) -> Iterator[Any]:
    """Quicker than `ast.walk`, which also visits every expression."""
    yield node
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, block, ()):
            yield from _statements(child)


def _does_nothing(node: ast.stmt) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _imported_by_call(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]) if name[:1].isidentifier():
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


def _runs_as_written(name: str, source: Source) -> bool:
    """Whether a module in memory is the code that its file holds now."""
    spec, load = sys.modules[name].__spec__, imports.loads.get(name)
    loader, plug_in = spec and spec.loader, not name.startswith(f"{OURS}.") and not is_library(name, str(source.file))
    if not load or load.loader is not loader:  # imported unwatched
        if plug_in and source.file.stat().st_ctime > psutil.Process().create_time() and not _replays(name, source):
            return False
        load = imports.loads[name] = Load(loader, source.file.read_bytes(), 0)
    if _parse(name, source.file, load.source).digest != source.digest:
        return False
    # After `from helper import SCALE`, reloading only the helper leaves the old value here.
    if plug_in and any(imports.reloaded.get(other, 0) > load.time for other in _walk([name])):
        if not _replays(name, source):
            return False
        load.time = next(imports.clock)
    return True


def _replays(name: str, source: Source) -> bool:
    """Runs the file in a scratch namespace, and compares all that it defines with the module in memory."""
    loaded = vars(sys.modules[name])
    fresh: dict[str, Any] = {
        key: loaded[key] for key in ("__name__", "__package__", "__file__", "__path__") if key in loaded
    }
    try:
        exec(compile(source.file.read_bytes(), source.file, "exec", dont_inherit=True), fresh)
    except Exception:  # a reload will show the user why
        return False
    names = [key for key in fresh if not key.startswith("__")]
    return len({LiveCode(space).digest([space.get(key) for key in names]) for space in (loaded, fresh)}) == 1
