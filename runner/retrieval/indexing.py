"""Builds an index of sketches over all ranks, a chunk at a time, going on after a kill."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
lazy from peft import PeftModel

from runner.files import write_at, write_json
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.packing import batches
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.retrieval.index import DESCRIPTION, SKETCHES
from runner.retrieval.jobs import IndexJob
from runner.retrieval.sketching import Sketcher
from runner.store import RESUME

CHUNK_ROWS = 256


def build_index(job: IndexJob, folder: Path, group: Group, engine: Engine) -> None:
    progress_folder = folder / RESUME
    growing = progress_folder / SKETCHES
    starts = range(0, len(job.rows), CHUNK_ROWS)
    if group.leader:
        progress_folder.mkdir(exist_ok=True)
    # All ranks must agree on what is left, so they look before any of them starts.
    done = group.share(starts, lambda mine: [(progress_folder / f"{start}.done").exists() for start in mine], [0])
    pending = [start for start, finished in zip(starts, done, strict=True) if not finished]

    def work(model: LanguageModel, mine: Sequence[int]) -> list[None]:
        if job.adapted:
            PeftModel.from_pretrained(model.model, Path(job.adapted.path) / "adapter", torch_device="cpu")
        encode, sketcher = load_encoder(job.model), Sketcher(model, job.sketch)
        chunks = {start: job.rows[start : start + CHUNK_ROWS] for start in mine}
        with group.progress(job.label, sum(map(len, chunks.values())), "row") as progress:
            for start, chunk in chunks.items():
                rows = [encode(example) for example in chunk]
                sketches = torch.empty(len(rows), job.sketch.size, dtype=torch.float16)
                for batch in batches([row.inputs for row in rows], engine.pack_tokens, share_prefixes=False):
                    sketches[batch] = sketcher([rows[index] for index in batch]).to("cpu", torch.float16)
                    progress.update(len(batch))
                write_at(growing, {start * sketches[0].nbytes: sketches.numpy().data})
                (progress_folder / f"{start}.done").touch()
        return [None] * len(mine)

    share_model(job.model, job.precision, pending, work, group, engine)
    if group.leader:
        # A link, not a move: until the entry is published, the finished chunks must stay where they are.
        os.link(growing, folder / SKETCHES)
        kind = "lora" if job.adapted else "factored"
        write_json(folder / DESCRIPTION, {"format": 1, "rows": len(job.rows), "size": job.sketch.size, "sketch": kind})
