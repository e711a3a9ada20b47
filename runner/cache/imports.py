"""Notes the source from which each of the user's modules was loaded, since its file may be edited afterwards."""

import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import count
from pathlib import Path
from types import ModuleType
lazy from importlib import metadata

OURS = __name__.partition(".")[0]
# Their versions are recorded with each entry. They count as libraries even when they run from a checkout.
LIBRARIES = ("torch", "transformers", "tokenizers", "datasets", "peft", "deepspeed", "numpy")
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"

clock = count(1)


@dataclass
class Load:
    loader: object  # each import and each reload has a new one
    source: bytes
    time: int  # by `clock`


loads: dict[str, Load] = {}  # the last of each module
reloaded: dict[str, int] = {}  # when, by `clock`


def watch() -> None:
    """Call it before plug-ins are imported. Libraries and this package are imported as ever."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


def is_library(name: str, file: str) -> bool:
    top = name.partition(".")[0]
    if top in LIBRARIES or file.startswith(STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file:
        return True
    return any(top in _installed_in(folder) for folder in Path(file).parents[: name.count(".") + 2])


@cache
def _installed_in(folder: Path) -> set[str]:
    """What `pip install --target` put there. A checkout's own metadata has no RECORD."""
    packages = [package for package in metadata.distributions(path=[str(folder)]) if package.read_text("RECORD")]
    return {file.parts[0].removesuffix(".py") for package in packages for file in package.files or ()}


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top == OURS or top in LIBRARIES or top in sys.stdlib_module_names:
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and type(spec.loader) is SourceFileLoader and not is_library(name, spec.loader.path):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # Not from the .pyc file, which Python takes for current after an edit of the same length in the same second.
        source, again = self.get_data(self.path), self.name in loads or "__builtins__" in vars(module)
        loads[self.name] = load = Load(self, source, next(clock))
        exec(compile(source, self.path, "exec", dont_inherit=True), vars(module))
        load.time = next(clock)
        if again:
            reloaded[self.name] = load.time
