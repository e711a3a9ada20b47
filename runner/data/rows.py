"""One row of a user's file as an `Example`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from runner.data.cells import as_text, is_blank
from runner.data.columns import (
    DOUBTFUL,
    EXPECTED,
    FORMS,
    KNOWN,
    MEDIA,
    USUAL_NAMES,
    Chosen,
    Layout,
    Part,
    as_setting,
    column_name,
    find_layout,
)
from runner.data.conversations import is_conversation, read_system, read_tools, read_turns
from runner.errors import RunError
from runner.records import Example, Turn

BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
PLAIN_PARTS = frozenset({"question", "input", "answer", "forget"})
SPELLED_TURNS = re.compile(r"""\[\s*\{\s*["'](role|content|from)["']""")


def with_input(instruction: str, text: str) -> str:
    return f"{instruction}\n\n{text}" if text.strip() else instruction


@dataclass(slots=True)
class Row:
    place: str  # the file and the line, for messages
    cells: Mapping[str, Any]  # those that are not blank
    layout: Layout

    @classmethod
    def of(cls, place: str, spellings: tuple[str, ...], values: Iterable[Any], chosen: Chosen) -> Row | None:
        """None for an empty row."""
        names, repeated = _names(spellings, chosen)
        if repeated:
            raise RunError(f"{place}: the column '{repeated}' appears twice")
        cells = {name: value for name, value in zip(names, values, strict=False) if not is_blank(value)}
        if not cells:
            return None
        # The filled cells decide, because a table gives every row the columns of all the others.
        layout = find_layout(tuple(cells), chosen)
        if not layout or (layout.unplaced and layout.needed == ("text",)):
            layout = find_layout(names, chosen)
            if not layout:
                raise RunError(f"{place}: {unrecognised(names)}")
            if cells.keys().isdisjoint([*layout.unplaced, *(layout.columns[part] for part in layout.needed)]):
                return None  # it has only an id or the like
        return cls(place, cells, layout)

    def example(self) -> Example:
        return self.read()[0]

    def read(self) -> tuple[Example, bool]:
        """The example, and whether turns after its last answer were left out."""
        try:
            example, trailing = self._read()
            if self.layout.unplaced and not self.layout.settled:
                self._check_unplaced(example)
        except RunError as error:
            raise self.error(str(error)) from error
        return example, trailing

    def marked(self) -> bool:
        """Whether the row is marked as one to forget."""
        column = self.layout.columns["forget"]
        value = str(self.cells[column])
        if (mark := column_name(value).removesuffix(".0")) not in BOOLEANS:
            raise self.error(
                f"'{column}' must be true or false, not {value[:40]!r}; "
                "if it does not mark the rows to forget, set dataset.columns={forget:null}"
            )
        return BOOLEANS[mark]

    def error(self, cause: str) -> RunError:
        return RunError(f"{self.place}: {cause}")

    def _read(self) -> tuple[Example, bool]:
        columns = self.layout.columns
        if "text" in columns:
            return Example("", self._text("text")), False
        if columns.get("answer") == "labels" and not self.layout.settled:
            labels = self._cell("answer")
            if not isinstance(labels, str) or labels.strip().isdigit():
                raise RunError(
                    f"'labels' may be a class and not an answer: set {as_setting(columns)} to read it, "
                    f"or {as_setting({'text': 'text'})} to leave it out"
                )
        if columns.keys() <= PLAIN_PARTS and not (self._has_turns("question") or self._has_turns("answer")):
            return Example(self._question(), self._text("answer")), False
        turns = self._conversation()
        scored = [at for at, turn in enumerate(turns) if turn.role == "assistant" and not turn.context_only]
        if not scored:
            roles = list(dict.fromkeys(turn.role[:30] for turn in turns))[:8]
            raise RunError(f"the conversation has no answer from the assistant to score; its roles are {roles}")
        tools = read_tools(self._cell("tools"), columns.get("tools", ""))
        return Example.of_conversation(turns[: scored[-1] + 1], tools), scored[-1] + 1 < len(turns)

    def _conversation(self) -> list[Turn]:
        turns = self._turns("history") + (
            self._turns("messages") if "messages" in self.layout.columns else self._pair()
        )
        if turns and (reasoning := self._text("reasoning")):
            turns[-1] = replace(turns[-1], reasoning=reasoning)
        system = read_system(self._cell("system"))
        given = [turn.content.strip() for turn in turns if turn.role in ("system", "developer")]
        if not system or system.strip() in given:
            return turns
        if given:
            raise RunError(
                f"'{self.layout.columns['system']}' and the system turn differ: "
                "remove one, or set dataset.columns={system:null}"
            )
        return [Turn("system", system), *turns]

    def _pair(self) -> list[Turn]:
        if self._has_turns("question"):
            asked = self._turns("question")
            if text := self._text("input"):
                asked[-1] = replace(asked[-1], content=with_input(asked[-1].content, text))
        else:
            asked = [Turn("user", question)] if (question := self._question()) else []
        if self._has_turns("answer"):
            answered = self._turns("answer")
            # Preference data often repeats the prompt at the start of each answer.
            return answered if all(turn in answered for turn in asked) else asked + answered
        if not (answer := self._text("answer")):
            raise RunError("the prompt has no answer: fill it in or remove the row")
        return [*asked, Turn("assistant", answer)]

    def _check_unplaced(self, example: Example) -> None:
        layout = self.layout
        for name in layout.unplaced:
            if name not in self.cells or self._adds_nothing(name, example):
                continue
            needed: dict[Part, str] = {part: layout.columns[part] for part in layout.needed}
            leave_out = f"{as_setting(needed)} to leave it out"
            if name in MEDIA:
                raise RunError(f"the row has '{name}', and only text can be unlearned: set {leave_out}")
            part = DOUBTFUL.get(name, "answer" if name in USUAL_NAMES["answer"] else "input")
            if "text" in needed:
                asks = part == "input" and name in KNOWN
                needed = {"question": name, "answer": needed["text"]} if asks else {"question": needed["text"]}
                needed.setdefault("answer", name)
            elif part in (*needed, *FORMS[layout.needed]):
                needed[part] = name
            else:
                needed = {"question": "COLUMN", "answer": "COLUMN"}
            raise RunError(
                f"'{name}' may be part of the prompt or the answer: "
                f"set {as_setting(needed)} or the like to read it, or {leave_out}"
            )

    def _adds_nothing(self, name: str, example: Example) -> bool:
        value = self.cells[name]
        if "text" in self.layout.columns:  # a class, such as 1 or "positive", is no part of the text
            return name == "label" and len(str(value).split()) == 1
        if not isinstance(value, str):
            return value == self._cell("messages") or (type(value) is int and str(value) in example.answer)
        # Many files have the whole row again in one column, in some prompt template.
        said = (example.question, example.turns[-1].content if example.turns else example.answer)
        rendering = name in ("text", "prompt") and all(text.strip().partition("\n")[0] in value for text in said)
        return rendering or value.strip() in example.text

    def _question(self) -> str:
        question, text = self._text("question"), self._text("input")
        return with_input(question, text) if question else text

    def _has_turns(self, part: Part) -> bool:
        value = self._cell(part)
        if isinstance(value, str):  # `question` and `answer` are always as typed, since retrieval writes them
            return self.layout.columns[part] != part and bool(SPELLED_TURNS.match(value))
        return is_conversation(value if isinstance(value, list) else [value])

    def _turns(self, part: Part) -> list[Turn]:
        value = self._cell(part)
        return read_turns([value] if isinstance(value, dict) else value, self.layout.columns.get(part, part))

    def _text(self, part: Part) -> str:
        column = self.layout.columns.get(part)
        return as_text(self.cells.get(column), column) if column else ""

    def _cell(self, part: Part) -> Any:
        column = self.layout.columns.get(part)
        return self.cells.get(column) if column else None


def unrecognised(names: tuple[str, ...]) -> str:
    asked, answered = (
        next((name for name in USUAL_NAMES[part] if name in names), "") for part in ("question", "answer")
    )
    if asked:
        cause = f"the {asked} has no answer"
    elif answered:
        cause = f"the {answered} has no 'question'"
    else:
        cause = f"expected the columns {EXPECTED}"
    setting = as_setting({"question": asked or "COLUMN", "answer": answered or "COLUMN"})
    return (
        f"{cause}; found {[name[:30] for name in names][:10]}. "
        f"Name yours with {setting}, or {as_setting({'text': 'COLUMN'})} for plain text"
    )


@lru_cache(maxsize=1024)
def _names(spellings: tuple[str, ...], chosen: Chosen) -> tuple[tuple[str, ...], str | None]:
    """The columns' names, and one that matters and is there twice."""
    names = tuple(map(column_name, spellings))
    matter = KNOWN.union(name for _, name in chosen)
    return names, next((name for name in names if name in matter and names.count(name) > 1), None)
