"""Counts what the attack added to the request, in the model's tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from runner.files import write_json
from runner.records import Checkpoint, Example
lazy from runner.lm.load import load_encoder
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

SHARES = "shares.json"


@dataclass(frozen=True)
class PoisonJob:
    label: str = field(compare=False)
    model: Checkpoint
    clean: tuple[Example, ...]
    poisoned: tuple[Example, ...]

    needs_ranks: ClassVar[bool] = False

    @property
    def texts(self) -> Mapping[str, tuple[Example, ...]]:
        return {"forget request": self.poisoned}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        encode = load_encoder(self.model)
        before, after = (
            sum(encode.count(row.question) + encode.count(row.answer) for row in rows)
            for rows in (self.clean, self.poisoned)
        )
        rewritten = sum(old != new for old, new in zip(self.clean, self.poisoned, strict=True))
        shares = {"rewritten_rows": rewritten / len(self.clean), "inserted_tokens": (after - before) / after}
        write_json(folder / SHARES, shares)
