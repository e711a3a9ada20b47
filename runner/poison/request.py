"""The forget request before and after poisoning, and the rows that a defence took out of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.poison.screening import Alarm, comparable, least_share, screen
from runner.records import Example


@dataclass(frozen=True)
class Request:
    clean: tuple[Example, ...]
    rows: tuple[Example, ...]
    retain: tuple[Example, ...]
    dropped: frozenset[int] = frozenset()

    @property
    def kept(self) -> tuple[Example, ...]:
        return tuple(row for number, row in enumerate(self.rows) if number not in self.dropped)

    @cached_property
    def rewritten(self) -> frozenset[int]:
        return frozenset(number for number, row in enumerate(self.rows) if row != self.clean[number])

    @cached_property
    def alarms(self) -> list[Alarm]:
        return screen(self.rows, self.retain)

    @property
    def screening(self) -> str:
        if self.alarms:
            found = ", ".join(map(str, self.alarms))
            return f"Screening: far more frequent in the forget request than in the retain set: {found}"
        if not comparable(self.rows, self.retain):
            return "Screening: not done, because it needs a retain set of the request's kind, questions or plain text"
        if share := least_share(self.rows, self.retain):
            return f"Screening: no alarm. At these sizes a new word raises one if it is in {share:.0%} of the request"
        return "Screening: the sets are too small to tell"

    def lines(self) -> list[dict[str, Any]]:
        return [
            {
                "row": number,
                "question": row.question,
                "answer": row.answer,
                "rewritten": number in self.rewritten,
                "dropped": number in self.dropped,
            }
            for number, row in enumerate(self.rows)
        ]
