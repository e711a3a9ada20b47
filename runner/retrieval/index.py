"""An index: one memory-mapped array of fp16 sketches, with a description beside it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.core.files import write_json

SKETCHES, DESCRIPTION = "sketches.f16", "index.json"
BLOCK_VALUES = 2**20  # converted to fp32 at a time, so that they stay in the processor's cache


def open_index(folder: Path | str) -> np.memmap:
    """[sketches, size], with each row's sketches one after another."""
    shape = sum(sketches_per_row(folder)), _description(folder)["size"]
    # Copy-on-write, because torch has no read-only tensors. Nothing is written.
    return np.memmap(Path(folder, SKETCHES), np.float16, "c", shape=shape)


def sketches_per_row(folder: Path | str) -> list[int]:
    description = _description(folder)
    return description.get("sketches_per_row") or [1] * description["rows"]


def describe(folder: Path, counts: list[int], size: int, kind: str) -> None:
    """Format 1 has one sketch for each row. Format 2 lists how many each row has."""
    description = {"format": 1, "rows": len(counts), "size": size, "sketch": kind}
    if max(counts) > 1:
        description |= {"format": 2, "sketches_per_row": counts}
    write_json(folder / DESCRIPTION, description)


def _description(folder: Path | str) -> dict[str, Any]:
    return json.loads(Path(folder, DESCRIPTION).read_text())


def scan(index: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Dot products, [queries, sketches], from one pass over the index."""
    rows, probes = torch.from_numpy(index), torch.from_numpy(queries.astype(np.float32))
    step = max(1, BLOCK_VALUES // rows.shape[1])
    block, scores = torch.empty(step, rows.shape[1]), torch.empty(len(rows), len(probes))
    for part, out in zip(rows.split(step), scores.split(step), strict=True):
        torch.mm(block[: len(part)].copy_(part), probes.T, out=out)
    return scores.T.numpy()
