"""Turns a composed config into a checked `Experiment`, with each plug-in built from its `_target_`."""

from collections.abc import Mapping
from typing import Any

from hydra.utils import get_class
from pydantic import TypeAdapter, ValidationError

from runner.errors import RunError, one_line
from runner.pipeline.experiment import Experiment


def parse(config: Mapping[str, Any]) -> Experiment:
    return _validate(Experiment, _build_plugins(config, ()), ())


def _build_plugins(node: Any, path: tuple[str, ...]) -> Any:
    """Replaces each mapping that has a `_target_` with that dataclass, its fields checked."""
    if not isinstance(node, Mapping):
        return node
    fields = {name: _build_plugins(value, (*path, name)) for name, value in node.items()}
    if "_target_" not in fields:
        return fields
    target = fields.pop("_target_")
    try:
        plugin = get_class(target)
    except (ImportError, ValueError) as error:
        raise RunError(
            f"{'.'.join(path)}: cannot import the class {target}: {one_line(error.__cause__ or error)}"
        ) from error
    if not hasattr(plugin, "__dataclass_fields__"):
        raise RunError(f"{'.'.join(path)}: {target} must be a dataclass, so that its settings can enter cache keys")
    return _validate(plugin, fields, path)


def _validate[Schema](schema: type[Schema], fields: Mapping[str, Any], path: tuple[str, ...]) -> Schema:
    try:
        return TypeAdapter(schema).validate_python(fields, extra="forbid")
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and is the more useful of the two.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "unexpected_keyword_argument")
        where = ".".join(str(part) for part in (*path, *problem["loc"]) if "[" not in str(part))
        if problem["type"] == "unexpected_keyword_argument":
            raise RunError(f"unknown key '{where}'") from error
        if problem["type"] == "value_error":
            raise RunError(f"{where}: {problem['ctx']['error']}".removeprefix(": ")) from error
        given = "" if problem["type"] == "missing" else f", not {problem['input']!r}"
        raise RunError(f"{where}: {problem['msg']}{given}") from error
