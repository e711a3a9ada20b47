"""The one generation pass over a model that all probes read, written to disk a batch at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from runner.errors import RunError
from runner.files import write_at, write_json, write_jsonl
from runner.lm.generation import Completion
from runner.lm.load import load_encoder
from runner.lm.model import LanguageModel
from runner.lm.tracing import sites, trace
from runner.probes.jobs import RespondJob, questioning
from runner.probes.responses import DESCRIPTION, TEXTS
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.ranks.replicas import share_model

ARRAYS = {"final": torch.float16, "sites": torch.float16, "statistics": torch.float32, "first": torch.float16}


def respond(job: RespondJob, folder: Path, group: Group, engine: Engine) -> None:
    encode = load_encoder(job.model)
    prompts = [encode.raw(text, job.new_tokens) for text in job.prompts]
    layout: dict[str, Any] = {}

    def work(model: LanguageModel, rows: Sequence[int]) -> list[str]:
        texts, by_length = {}, sorted(rows, key=lambda row: len(prompts[row]))
        with group.progress(job.label, len(rows), "prompt") as progress:
            for start in range(0, len(rows), engine.decode_rows):
                batch = by_length[start : start + engine.decode_rows]
                traced = trace(model, [prompts[row] for row in batch], job.new_tokens, engine.pack_tokens)
                if not traced.statistics.isfinite().all():
                    raise RunError("the model gives non-finite probabilities, so it cannot be probed")
                for name, dtype in ARRAYS.items():
                    limit = torch.finfo(dtype).max
                    values = getattr(traced, name).clamp(-limit, limit).to("cpu", dtype).numpy()
                    write_at(
                        folder / f"{name}.bin",
                        {row * own.nbytes: own.data for row, own in zip(batch, values, strict=True)},
                    )
                    layout[name] = {"dtype": values.dtype.name, "shape": [len(prompts), *values.shape[1:]]}
                for row, tokens in zip(batch, traced.tokens.tolist(), strict=True):
                    seen = Completion(
                        prompts[row], job.new_tokens, encode.stop_tokens
                    )  # a user sees nothing past a stop
                    seen.extend(tokens)
                    texts[row] = encode.decode(seen.tokens).strip()
                progress.update(len(batch))
        if group.leader:
            asked = questioning(job.prompts, job.new_tokens)
            description = {"format": 1, "questioning": asked, "sites": list(sites(model.model)), "arrays": layout}
            write_json(folder / DESCRIPTION, description)
        return [texts[row] for row in rows]

    texts = share_model(job.model, job.precision, range(len(prompts)), work, group, engine)
    if group.leader:
        lines = zip(job.prompts, texts, strict=True)
        write_jsonl(folder / TEXTS, ({"prompt": prompt, "response": text} for prompt, text in lines))
