"""Describes objects as they are in memory, for code that has no file to hash, such as a notebook's."""

import copyreg
import dis
import hashlib
import inspect
import re
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MappingProxyType, ModuleType
from typing import Any

HEAP_TYPE = 1 << 9  # in the flags of every class that Python code made
CALL_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def importable(value: Any) -> bool:
    """Whether importing a class's or function's module gives this very object, so that the module's file defines it."""
    module = _imported(value.__module__)
    found = reduce(lambda owner, name: getattr(owner, name, None), value.__qualname__.split("."), module)
    return module is not None and found is value


def _imported(name: str | None) -> ModuleType | None:
    module = sys.modules.get(name or "")
    return module if name != "__main__" and getattr(module, "__spec__", None) else None


class LiveCode:
    """Hashes a value with the functions, classes and constants that it uses.

    What comes from a module is only named, and the module is added to `imports`. The exception is the module whose
    `namespace` is given.
    """

    def __init__(self, namespace: Mapping[str, Any] | None = None) -> None:
        self.imports: set[str] = set()
        self._namespace = namespace or {}
        self._seen: dict[int, tuple[object, str]] = {}  # holds each object, so that its id is not given out again

    def digest(self, value: Any) -> str:
        if isinstance(value, LazyImportType):
            value = value.resolve()
        if type(value) in (str, int, float, complex, bool, type(None)):
            return repr(value)
        if type(value) in (bytes, bytearray):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"circle {getattr(value, '__qualname__', '')}"
            parts = [type(value).__name__, *map(self.digest, self._parts(value))]
            self._seen[id(value)] = value, hashlib.sha256(ascii(parts).encode()).hexdigest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        if type(value) in (list, tuple):
            return value
        if type(value) in (dict, MappingProxyType):
            return list(value.items())
        torch = sys.modules.get("torch")
        match value:
            case set() | frozenset():
                return sorted(map(self.digest, value))
            case ModuleType():
                self.imports.add(value.__name__)
                return [value.__name__]
            case type():
                return self._class(value)
            case FunctionType():
                return self._function(value)
            case CodeType():
                return _operations(value)
            case property():
                return [value.fget, value.fset]
            case Path():
                return [str(value), value.is_file() and value.read_bytes()]
            case _ if torch and isinstance(value, torch.Tensor):  # its pickle would hold a memory address
                content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
                return [str(value.dtype), list(value.shape), content]
            case _ if inspect.getattr_static(value, "__wrapped__", None):  # static and class methods, cached functions
                return [value.__wrapped__]
        return _state(value)

    def _class(self, cls: type) -> list[object]:
        elsewhere = cls.__module__ != self._namespace.get("__name__")
        if not cls.__flags__ & HEAP_TYPE or (elsewhere and importable(cls)):
            self.imports.add(cls.__module__)
            return [cls.__module__, cls.__qualname__]
        members = {
            name: member
            for name, member in sorted(vars(cls).items())
            # Under such names, Python keeps the docstring, line numbers and its own caches.
            if not name.startswith(("__", "_abc_")) or (inspect.isroutine(member) and "annotate" not in name)
        }
        return [cls.__qualname__, cls.__bases__, members]

    def _function(self, function: FunctionType) -> list[object]:
        namespace, closure = function.__globals__, []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                closure.append(cell.cell_contents)
        parts: list[object] = [
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            closure,
            vars(function),
        ]
        module = _imported(namespace.get("__name__"))
        if module and vars(module) is namespace and module.__name__ != self._namespace.get("__name__"):
            self.imports.add(module.__name__)
            return parts

        steps = list(_all_steps(function.__code__))
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "IMPORT_FROM")}
        names = {step.argval for step in steps if step.opname.startswith(("LOAD_GLOBAL", "LOAD_NAME"))}
        used = {name: namespace[name] for name in sorted(names) if name in namespace}
        modules = [step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval]
        for name, value in used.items():
            if isinstance(value, LazyImportType):
                used[name] = value = value.resolve()
            if isinstance(value, ModuleType):
                modules.append(value.__name__)
                if not _imported(value.__name__):
                    used[name] = {key: item for key, item in sorted(vars(value).items()) if key in attributes}
        while modules:  # `package.module.name` reaches further modules by attributes
            name = modules.pop()
            submodules = [f"{name}.{attribute}" for attribute in attributes]
            self.imports.update([name, *submodules])
            modules += filter(sys.modules.__contains__, submodules)
        return [*parts, used]


def _state(value: object) -> list[object]:
    """What pickle would store. A lock or an open file has no such state, and is known by its class."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        state = reducer(value) if reducer else value.__reduce_ex__(4)
    except TypeError, RuntimeError:
        return [type(value)]
    if isinstance(state, str):
        return [getattr(value, "__module__", None), state]
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _all_steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _all_steps(constant)


def _operations(code: CodeType) -> list[object]:
    """Bytecode without what docstrings and line breaks change: places in tables, padding, and fused operations."""
    bytecode: Any = dis.Bytecode(code)
    steps: list[tuple[dis.Instruction, str, object]] = []
    for step in bytecode:
        if parts := re.findall("(?:LOAD|STORE)_FAST", step.opname):
            variables = step.argval if len(parts) > 1 else [step.argval]
            steps += [(step, part, variable) for part, variable in zip(parts, variables, strict=True)]
        elif step.opname not in ("NOP", "NOT_TAKEN", "EXTENDED_ARG"):
            steps.append((step, step.opname, step.argval if step.opcode in dis.hasconst else step.argrepr or step.arg))
    offsets = [step.offset for step, _, _ in steps]
    operations = [
        (name, argument if step.jump_target is None else bisect_left(offsets, step.jump_target))
        for step, name, argument in steps
    ]
    handlers = [[bisect_left(offsets, offset) for offset in entry[:3]] for entry in bytecode.exception_entries]
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [arguments, code.co_argcount, code.co_flags & CALL_FLAGS, code.co_freevars, operations, handlers]
