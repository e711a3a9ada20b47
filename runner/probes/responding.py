"""Has a model answer every prompt once, and writes the text and activations that the probes read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.files import write_at, write_json, write_jsonl
from runner.errors import RunError
from runner.lm.generation import Completion
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.tracing import sites, trace
from runner.probes.responses import DESCRIPTION, TEXTS
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model
from runner.records import Checkpoint, Precision

ARRAYS = {"final": torch.float16, "sites": torch.float16, "statistics": torch.float32, "first": torch.float16}


def respond(
    checkpoint: Checkpoint,
    precision: Precision,
    prompts: Sequence[str],
    new_tokens: int,
    *,
    questioning: str,
    label: str,
    folder: Path,
    group: Group,
    engine: Engine,
) -> None:
    encode = load_encoder(checkpoint)
    encoded = [encode.raw(text, new_tokens) for text in prompts]
    site_names: list[str] = []

    def work(model: LanguageModel, rows: Sequence[int]) -> list[str]:
        texts, longest_first = {}, sorted(rows, key=lambda row: -len(encoded[row]))  # if memory is short, fail at once
        with group.progress(label, len(rows), "prompt") as progress:
            for start in range(0, len(rows), engine.decode_rows):
                batch = longest_first[start : start + engine.decode_rows]
                traced = trace(model, [encoded[row] for row in batch], new_tokens, engine.pack_tokens)
                if not traced.statistics.isfinite().all():
                    raise RunError("the model gives non-finite probabilities, so it cannot be probed")
                arrays = {name: _stored(getattr(traced, name), dtype) for name, dtype in ARRAYS.items()}
                np.savez(folder / f"batch{batch[0]}.npz", rows=batch, **arrays)
                for row, tokens in zip(batch, traced.tokens.tolist(), strict=True):
                    seen = Completion(encoded[row], new_tokens, encode.stop_tokens)  # users see nothing past a stop
                    seen.extend(tokens)
                    texts[row] = encode.decode(seen.tokens).strip()
                progress.update(len(batch))
        site_names.extend(sites(model.model))
        return [texts[row] for row in rows]

    texts = share_model(checkpoint, precision, range(len(prompts)), work, group, engine)
    if group.leader:
        lines = zip(prompts, texts, strict=True)
        write_jsonl(folder / TEXTS, ({"prompt": prompt, "response": text} for prompt, text in lines))
        layout = _merge(folder, len(prompts))
        write_json(
            folder / DESCRIPTION, {"format": 1, "questioning": questioning, "sites": site_names, "arrays": layout}
        )


def _stored(values: Tensor, dtype: torch.dtype) -> Any:
    """Clamped, because a large activation would become infinite in fp16."""
    limit = torch.finfo(dtype).max
    return values.clamp(-limit, limit).to("cpu", dtype).numpy()


def _merge(folder: Path, count: int) -> dict[str, Any]:
    """One rank writes the arrays: on a shared file system, small writes from several nodes can overwrite each other."""
    layout = {}
    for file in sorted(folder.glob("batch*.npz")):
        with np.load(file) as batch:
            for name in ARRAYS:
                values = batch[name]
                parts = {int(row) * item.nbytes: item.data for row, item in zip(batch["rows"], values, strict=True)}
                write_at(folder / f"{name}.bin", parts)
                layout[name] = {"dtype": values.dtype.name, "shape": [count, *values.shape[1:]]}
        file.unlink()
    return layout
