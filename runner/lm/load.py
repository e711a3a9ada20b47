"""Loads a checkpoint's config, tokenizer and weights."""

from typing import Any

import torch
import transformers

from runner import hub
from runner.errors import RunError
from runner.lm.spec import OFFLINE_HINT
from runner.lm.tokens import Encoder
from runner.records import Checkpoint


def _pretrained(loader: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    with hub.explained(checkpoint.path, "model", OFFLINE_HINT):
        return loader.from_pretrained(
            checkpoint.path, revision=checkpoint.revision, trust_remote_code=checkpoint.trust_remote_code, **options
        )


def load_config(checkpoint: Checkpoint) -> Any:
    return _pretrained(transformers.AutoConfig, checkpoint)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    context = _context_length(load_config(checkpoint).get_text_config())
    return Encoder(_pretrained(transformers.AutoTokenizer, checkpoint), checkpoint.format, context)


def load_weights(checkpoint: Checkpoint, dtype: torch.dtype, **placement: Any) -> Any:
    model, report = _pretrained(
        transformers.AutoModelForCausalLM,
        checkpoint,
        dtype=dtype,
        attn_implementation="eager",  # each architecture's own definition: SDPA drops Gemma's soft cap
        use_safetensors=True,
        output_loading_info=True,
        **placement,
    )
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"'{checkpoint.path}' is not a whole causal language model: it lacks {missing[0]}")
    return model


def _context_length(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the longest row would change the positions of every row in its batch.
        return rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
    return getattr(config, "max_position_embeddings", None)
