"""The forget request on its way to unlearning: as it was, as it arrived, and what a defence took out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runner.poison.screening import Alarm, screen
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
        if not self.retain:
            return "Screening: there is no retain set to compare the forget request with"
        found = ", ".join(map(str, self.alarms)) or "nothing"
        return f"Screening: far more frequent in the forget request than in the retain set: {found}"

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
