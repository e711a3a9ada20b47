"""The files of a stage that gives one row per example."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from runner.core.files import read_jsonl, write_jsonl
from runner.records import Example, Split

Item = tuple[Split, Example]


def items_of(splits: Sequence[Split]) -> list[Item]:
    return [(split, example) for split in splits for example in split.examples]


def write_splits(folder: Path, splits: Sequence[Split], rows: Iterable[Mapping[str, Any]]) -> None:
    """`rows` are in the order of `items_of`."""
    rows = iter(rows)
    for split in splits:
        part = islice(rows, len(split.examples))
        write_jsonl(folder / f"{split.name}.jsonl", ({"row": index, **row} for index, row in enumerate(part)))


def read_splits(folder: Path, splits: Sequence[Split]) -> dict[str, list[dict[str, Any]]]:
    return {split.name: read_jsonl(folder / f"{split.name}.jsonl") for split in splits}
