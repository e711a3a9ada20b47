"""The columns that users' files are recognised by, and one row of them as an `Example`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runner.errors import RunError
from runner.records import Example

PAIRS = (("question", "answer"), ("prompt", "completion"), ("prompt", "response"), ("instruction", "output"))
PAIRED = frozenset(name for pair in PAIRS for name in pair)
CONTENT = PAIRED | {"messages", "text"}
LABELS = ("forget", "label")  # in this order, since `label` often means something else
EXPECTED = "question/answer, prompt/completion, prompt/response, instruction/input/output, messages or text"
BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MAX_CHARS = 10_000_000


def column_name(spelling: str) -> str:
    return spelling.strip().casefold()


def with_input(instruction: str, text: str) -> str:
    return f"{instruction}\n\n{text}" if text.strip() else instruction


def layouts(names: Collection[str]) -> list[tuple[str, ...]]:
    """Every way to read a row with these columns."""
    found: list[tuple[str, ...]] = [pair for pair in PAIRS if all(name in names for name in pair)]
    if "messages" in names:
        found.append(("messages",))
    # Beside other content, `text` is a rendering of it or only a part of the row.
    if "text" in names and not found and PAIRED.isdisjoint(names):
        found.append(("text",))
    return found


@dataclass(frozen=True)
class Row:
    place: str  # the file and the line, for messages
    cells: Mapping[str, Any]

    @classmethod
    def of(cls, place: str, cells: Iterable[tuple[str, Any]]) -> Row:
        """A null is an absent cell, because Parquet gives every row the columns of all the others."""
        named: dict[str, Any] = {}
        for spelling, value in cells:
            name = column_name(spelling)
            if name in named and name in {*CONTENT, *LABELS, "input"}:
                raise RunError(f"{place}: the column '{name}' appears twice")
            if name and value is not None:
                named[name] = value
        return cls(place, named)

    @property
    def layout(self) -> tuple[str, ...]:
        found = layouts(self.cells)
        if len(found) > 1:
            raise self.error(f"it has both {' and '.join(map('/'.join, found[:2]))}: remove or rename one of them")
        if found:
            return (*found[0], "input") if "instruction" in found[0] else found[0]
        raise self.unrecognised()

    def example(self) -> Example:
        match self.layout:
            case ("text",):
                question, answer = "", self._text("text")
            case ("messages",):
                question, answer = self._exchange()
            case (asked, answered, "input"):
                question, answer = with_input(self._text(asked), self._text("input")), self._text(answered)
            case (asked, answered):
                question, answer = self._text(asked), self._text(answered)
        if not (question.strip() or answer.strip()):
            raise self.error("the row has no text: fill it in or remove it")
        return Example(question if question.strip() else "", answer)

    def label(self, column: str) -> bool:
        value = str(self.cells.get(column, ""))
        if column_name(value) not in BOOLEANS:
            raise self.error(
                f"'{column}' must be true or false, not {value[:40]!r}: "
                "rename the column if it does not mark the rows to forget"
            )
        return BOOLEANS[column_name(value)]

    def error(self, cause: str) -> RunError:
        return RunError(f"{self.place}: {cause}")

    def unrecognised(self) -> RunError:
        for asked, answer in PAIRS:
            if PAIRED.intersection(self.cells) == {asked}:
                return self.error(f"the {asked} has no answer: '{answer}' is missing or null")
            if PAIRED.intersection(self.cells) == {answer}:
                return self.error(f"the {answer} has no '{asked}'; plain text goes in a column named 'text'")
        return self.error(f"expected the columns {EXPECTED}, but found {[name[:30] for name in self.cells][:10]}")

    def _text(self, column: str) -> str:
        value = self.cells.get(column, "")
        if type(value) is int:  # unlike a float or a date, it has one spelling
            return str(value)
        if not isinstance(value, str):
            raise self.error(f"'{column}' must be text, not {type(value).__name__}")
        if len(value) > MAX_CHARS:
            raise self.error(f"'{column}' is longer than {MAX_CHARS:,} characters: split the row")
        try:
            value.encode()
        except UnicodeEncodeError as error:  # JSON can spell half a character, and tokenizers crash on it
            raise self.error(f"'{column}' has the incomplete character {value[error.start]!a}") from error
        return value

    def _exchange(self) -> tuple[str, str]:
        messages = self.cells["messages"]
        if not isinstance(messages, list) or not all(isinstance(turn, dict) for turn in messages):
            raise self.error("'messages' must be a list of turns with a role and content, in JSONL, JSON or Parquet")
        turns = [Row.of(self.place, turn.items()) for turn in messages]
        if not all("role" in turn.cells and "content" in turn.cells for turn in turns):
            raise self.error("every turn of 'messages' needs a role and content")
        if any(turn.cells.get("tool_calls") for turn in turns):
            raise self.error("'messages' has tool calls, and only text can be read")
        roles = [column_name(turn._text("role")) for turn in turns]
        if roles == ["user"]:
            raise self.error("the user's turn has no answer")
        if roles != ["user", "assistant"]:
            hint = "; a system prompt goes in model.system" if "system" in roles else ""
            raise self.error(f"'messages' must be one user turn and then one assistant turn, not {roles[:8]}{hint}")
        return turns[0]._text("content"), turns[1]._text("content")
