"""Reads an index: one memory-mapped array of fp16 sketches, with a description beside it."""

import json
from pathlib import Path

import numpy as np
import torch

SKETCHES, DESCRIPTION = "sketches.f16", "index.json"
BLOCK_VALUES = 2**20  # converted to fp32 at a time, so that they stay in the processor's cache


def open_index(folder: Path | str) -> np.memmap:
    description = json.loads(Path(folder, DESCRIPTION).read_text())
    # Copy-on-write, because torch has no read-only tensors. Nothing is written.
    return np.memmap(Path(folder, SKETCHES), np.float16, "c", shape=(description["rows"], description["size"]))


def scan(index: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Dot products, [queries, rows], from one pass over the index."""
    rows, probes = torch.from_numpy(index), torch.from_numpy(queries.astype(np.float32))
    step = max(1, BLOCK_VALUES // rows.shape[1])
    block, scores = torch.empty(step, rows.shape[1]), torch.empty(len(rows), len(probes))
    for part, out in zip(rows.split(step), scores.split(step), strict=True):
        torch.mm(block[: len(part)].copy_(part), probes.T, out=out)
    return scores.T.numpy()
