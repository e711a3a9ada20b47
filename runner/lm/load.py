"""Loads a checkpoint's config, tokenizer and weights."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from more_itertools import always_iterable
from safetensors import SafetensorError
from transformers.utils import cached_file

from runner import hub
from runner.errors import RunError, one_line
from runner.lm.spec import OFFLINE_HINT
from runner.lm.tokens import Encoder
from runner.records import Checkpoint

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def _pretrained(loader: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    with hub.explained(checkpoint.path, "model", OFFLINE_HINT):
        return loader.from_pretrained(
            checkpoint.path, revision=checkpoint.revision, trust_remote_code=checkpoint.trust_remote_code, **options
        )


def load_config(checkpoint: Checkpoint) -> Any:
    return _pretrained(transformers.AutoConfig, checkpoint)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    config, source = load_config(checkpoint).get_text_config(), checkpoint.tokenizer or checkpoint
    tokenizer = _pretrained(transformers.AutoTokenizer, source)
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # transformers makes one up from nothing
        raise RunError(f"'{source.path}' has no tokenizer files; model.tokenizer can name a model that has them")
    vocabulary = getattr(config, "vocab_size", None)
    return Encoder(tokenizer, checkpoint.format, _context_length(config), vocabulary, _end_tokens(checkpoint))


def _end_tokens(checkpoint: Checkpoint) -> list[int]:
    """The tokens at which the checkpoint's own generation settings end an answer."""
    try:
        settings = transformers.GenerationConfig.from_pretrained(checkpoint.path, revision=checkpoint.revision)
    except OSError:  # it has none
        return []
    return list(always_iterable(settings.eos_token_id))


def save_tokenizer(checkpoint: Checkpoint, folder: Path) -> None:
    checkpoint = checkpoint.tokenizer or checkpoint
    _pretrained(transformers.AutoTokenizer, checkpoint).save_pretrained(folder)
    # What transformers saves can tokenise differently: it drops Llama's `legacy` flag, for one.
    for name in ("tokenizer_config.json", "tokenizer.json"):
        options: dict[str, Any] = {"revision": checkpoint.revision, "_raise_exceptions_for_missing_entries": False}
        if original := cached_file(checkpoint.path, name, **options):
            shutil.copyfile(original, folder / name)


def check_weights_exist(checkpoint: Checkpoint) -> None:
    if checkpoint.revision is None and not any(Path(checkpoint.path).glob("*.safetensors")):
        raise RunError(f"'{checkpoint.path}' has no safetensors weights; pickled ones are not loaded")


def load_weights(checkpoint: Checkpoint, dtype: torch.dtype, **placement: Any) -> Any:
    try:
        model, report = _pretrained(
            transformers.AutoModelForCausalLM,
            checkpoint,
            dtype=dtype,
            attn_implementation="eager",  # each architecture's own definition: SDPA drops Gemma's soft cap
            use_safetensors=True,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # they are refused below, in fewer words
            **placement,
        )
    except SafetensorError as error:
        raise RunError(f"the weights of '{checkpoint.path}' are damaged: {one_line(error)}") from error
    if wrong := sorted(report["missing_keys"]) + sorted(name for name, *_ in report["mismatched_keys"]):
        raise RunError(
            f"the weights of '{checkpoint.path}' do not fit its config: {wrong[0]} is missing or of another shape"
        )
    if checkpoint.edit:
        checkpoint.edit.apply(model)
    return model


def _context_length(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the longest row would change the positions of every row in its batch.
        return rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
    return getattr(config, "max_position_embeddings", None)
