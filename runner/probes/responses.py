"""Reads one model's responses: the text, and memory-mapped arrays with a row per prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy from numpy import ndarray

from runner.core.files import read_jsonl

DESCRIPTION, TEXTS = "responses.json", "responses.jsonl"


@dataclass(frozen=True)
class Responses:
    folder: str = field(compare=False)
    content: str

    @classmethod
    def at(cls, entry: Path) -> Responses:
        return cls(str(entry), entry.name)

    @cached_property
    def description(self) -> dict[str, Any]:
        return json.loads(Path(self.folder, DESCRIPTION).read_text())

    @property
    def texts(self) -> list[str]:
        return [line["response"] for line in read_jsonl(Path(self.folder, TEXTS))]

    def array(self, name: str) -> ndarray:
        layout = self.description["arrays"][name]
        return np.memmap(Path(self.folder, f"{name}.bin"), layout["dtype"], "r", shape=tuple(layout["shape"]))

    def rows(self, name: str, rows: Sequence[int]) -> ndarray:
        return self.array(name)[list(rows)]


@dataclass(frozen=True)
class Swapped(Responses):
    """One model's responses, except that the prompts marked in `swapped` get the other model's."""

    other: Responses
    swapped: tuple[bool, ...] = field(compare=False)

    @classmethod
    def of(cls, main: Responses, other: Responses, swapped: tuple[bool, ...]) -> Swapped:
        return cls(main.folder, main.content, other, swapped)

    @property
    def texts(self) -> list[str]:
        return [pair[swap] for swap, *pair in zip(self.swapped, super().texts, self.other.texts, strict=True)]

    def rows(self, name: str, rows: Sequence[int]) -> ndarray:
        values, places = super().rows(name, rows), [at for at, row in enumerate(rows) if self.swapped[row]]
        values[places] = self.other.rows(name, [rows[at] for at in places])
        return values
