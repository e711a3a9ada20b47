"""Builds an index of sketches over all ranks, a chunk at a time, going on after a kill."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
lazy from peft import PeftModel

from runner.cache.store import RESUME
from runner.core.files import write_at
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.packing import batches
from runner.lm.tokens import Encoder
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Checkpoint, Example, Precision
from runner.retrieval.index import SKETCHES, describe
from runner.retrieval.retriever import Sketch
from runner.retrieval.sketching import Sketcher

CHUNK_WINDOWS = 256


def build_index(
    label: str,
    base: Checkpoint,
    adapted: Checkpoint | None,
    rows: Sequence[Example],
    sketch: Sketch,
    precision: Precision,
    folder: Path,
    group: Group,
    engine: Engine,
) -> None:
    """A sketch for every window of every assistant turn. Chunks count windows, so a long row takes no more memory."""
    encode = load_encoder(base)
    by_row = group.share(rows, lambda mine: [_windows(row, encode) for row in mine])
    windows = list(chain.from_iterable(by_row))
    progress_folder = folder / RESUME
    growing = progress_folder / SKETCHES
    starts = range(0, len(windows), CHUNK_WINDOWS)
    if group.leader:
        progress_folder.mkdir(exist_ok=True)
    # All ranks must agree on what is left, so they look before any of them starts.
    done = group.share(starts, lambda mine: [(progress_folder / f"{start}.done").exists() for start in mine], [0])
    pending = [start for start, finished in zip(starts, done, strict=True) if not finished]

    def work(model: LanguageModel, mine: Sequence[int]) -> list[None]:
        if adapted:
            PeftModel.from_pretrained(model.model, Path(adapted.path) / "adapter", torch_device="cpu")
        sketcher = Sketcher(model, sketch)
        chunks = {start: windows[start : start + CHUNK_WINDOWS] for start in mine}
        with group.progress(label, sum(map(len, chunks.values())), "sketch") as progress:
            for start, chunk in chunks.items():
                tokens = [encode(window) for window in chunk]
                sketches = torch.empty(len(tokens), sketch.size, dtype=torch.float16)
                for batch in batches([window.inputs for window in tokens], engine.pack_tokens, share_prefixes=False):
                    sketches[batch] = sketcher([tokens[index] for index in batch]).to("cpu", torch.float16)
                    progress.update(len(batch))
                write_at(growing, {start * sketches[0].nbytes: sketches.numpy().data})
                (progress_folder / f"{start}.done").touch()
        return [None] * len(mine)

    share_model(base, precision, pending, work, group, engine)
    if group.leader:
        # A link, not a move: until the entry is published, the finished chunks must stay where they are.
        os.link(growing, folder / SKETCHES)
        describe(folder, list(map(len, by_row)), sketch.size, "lora" if adapted else "factored")


def _windows(row: Example, encode: Encoder) -> list[Example]:
    return [window for exchange in row.exchanges for window in encode.windows(exchange)]
