"""Reads one model's responses: the text, and memory-mapped arrays with a row per prompt."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.files import read_jsonl

if TYPE_CHECKING:
    from numpy import ndarray

DESCRIPTION, TEXTS = "responses.json", "responses.jsonl"


@dataclass(frozen=True)
class Responses:
    folder: str = field(compare=False)
    content: str

    @classmethod
    def at(cls, entry: Path) -> Responses:
        return cls(str(entry), entry.name)

    @property
    def description(self) -> dict[str, Any]:
        return json.loads(Path(self.folder, DESCRIPTION).read_text())

    @property
    def texts(self) -> list[str]:
        return [line["response"] for line in read_jsonl(Path(self.folder, TEXTS))]

    def array(self, name: str) -> ndarray:
        import numpy as np

        own = self.description["arrays"][name]
        return np.memmap(Path(self.folder, f"{name}.bin"), own["dtype"], "r", shape=tuple(own["shape"]))
