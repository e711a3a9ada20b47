"""The value of one cell, as text or as JSON. Text stays as it was typed."""

import ast
import json
from typing import Any, Self

from runner.errors import RunError


class TypedNumber(float):
    """A JSON number that remembers its spelling: as an answer, 1.50 is not 1.5."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = spelling
        return number


def is_blank(value: Any) -> bool:
    return not value or value.isspace() if isinstance(value, str) else value in (None, [], {})


def as_text(value: Any, name: str) -> str:
    if isinstance(value, str):
        return _whole(value, name)
    if is_blank(value):
        return ""
    if isinstance(value, TypedNumber):
        return value.spelling
    if type(value) is int:  # unlike a float, a date or a truth value, it has one spelling
        return str(value)
    raise RunError(f"'{name}' must be text, not {type(value).__name__}")


def as_json(value: Any, name: str) -> str:
    return _whole(json.dumps(value, ensure_ascii=False, default=str), name)


def unpacked(value: Any) -> Any:
    """The list or object that a text spells, in JSON or as pandas writes it to a CSV cell. Else the value itself."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(value)
            except ValueError, SyntaxError, TypeError, RecursionError:
                continue
    return value


def _whole(text: str, name: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:  # JSON can spell half a character, and tokenizers crash on it
        raise RunError(f"'{name}' has the incomplete character {text[error.start]!a}") from error
    return text
