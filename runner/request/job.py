"""Counts what the attack added to the request, in the model's tokens."""

import json
from dataclasses import dataclass
from pathlib import Path

from runner.core.files import write_json
from runner.jobs.job import Job, Texts
from runner.jobs.result import Result
from runner.records import Checkpoint, Example
lazy from runner.lm.load import load_encoder
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

SHARES = "shares.json"


@dataclass(frozen=True)
class PoisonJob(Job):
    model: Checkpoint
    clean: tuple[Example, ...]
    poisoned: tuple[Example, ...]

    @property
    def texts(self) -> Texts:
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

    def add_to(self, result: Result, folder: Path) -> None:
        result.metrics |= {f"poison/{name}": share for name, share in json.loads((folder / SHARES).read_text()).items()}
