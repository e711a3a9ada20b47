"""WikiText-2 (Merity et al., 2017): the general text that corpus unlearning retains."""

from pathlib import Path
from typing import Literal

from runner.data.source import hub_rows
from runner.words import pieces

Part = Literal["train", "validation", "test"]

LEAST_CHARS = 50  # shorter lines are headings and scraps


def read_wikitext(part: Part, max_chars: int, data_root: Path | None) -> list[str]:
    lines = (row["text"].strip() for row in hub_rows("Salesforce/wikitext", "wikitext-2-raw-v1", part, data_root))
    return [piece for line in lines if not line.startswith("=") for piece in long_pieces(line, max_chars)]


def long_pieces(text: str, max_chars: int) -> list[str]:
    return [piece for piece in pieces(text, max_chars) if len(piece) > LEAST_CHARS]
