"""Loads a checkpoint's config, tokenizer and weights."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers
from jinja2 import TemplateError
from more_itertools import always_iterable
from transformers.integrations import deepspeed

from runner.errors import RunError
from runner.lm.contents import repository, side_files, whole_model
from runner.lm.outline import LOADING, Outline, check_fit, outline, pretrained
from runner.lm.tokens import Encoder
from runner.records import Checkpoint
lazy from runner.lm.merging import merge_adapter

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
GENERATION_CONFIG = "generation_config.json"
PROCESSOR_TEMPLATE = "chat_template.json"

# Goes before a chat template that reads a turn's content only as a list of parts, as Llava's does.
CONTENT_AS_PARTS = (
    "{% set wrapped = namespace(turns=[]) %}{% for turn in messages %}"
    "{% set wrapped.turns = wrapped.turns + [dict(turn, content=[{'type': 'text', 'text': turn.content}])] %}"
    "{% endfor %}{% set messages = wrapped.turns %}"
)


def load_config(checkpoint: Checkpoint) -> Any:
    if whole_model(checkpoint) is not checkpoint:
        return outline(checkpoint).model.config  # an adapter can enlarge the vocabulary
    return pretrained(transformers.AutoConfig, checkpoint)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    config = load_config(checkpoint).get_text_config()
    tokenizer, vocabulary = _load_tokenizer(checkpoint), getattr(config, "vocab_size", None)
    return Encoder(tokenizer, checkpoint.format, _context_length(config), vocabulary, _end_tokens(checkpoint))


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    source = checkpoint.tokenizer or checkpoint
    # The config has a say in the tokenizer's class, and an adapter's folder has none.
    config = pretrained(transformers.AutoConfig, whole_model(checkpoint))
    tokenizer = pretrained(transformers.AutoTokenizer, source, config=None if checkpoint.tokenizer else config)
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # transformers makes one up from nothing
        raise RunError(f"'{source.path}' has no tokenizer files; model.tokenizer can name a model that has them")
    if not tokenizer.chat_template and (holder := _holder(checkpoint, PROCESSOR_TEMPLATE)):
        tokenizer.chat_template = repository(holder).settings(PROCESSOR_TEMPLATE).get("chat_template")
    if config.get_text_config() is not config and isinstance(tokenizer.chat_template, str):
        with suppress(TemplateError):  # the encoder reports it
            if "Hello" not in tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], tokenize=False):
                tokenizer.chat_template = CONTENT_AS_PARTS + tokenizer.chat_template
    return tokenizer


def _end_tokens(checkpoint: Checkpoint) -> list[int]:
    """The tokens at which the checkpoint's own generation settings end an answer."""
    holder = _holder(checkpoint, GENERATION_CONFIG)
    return list(always_iterable(holder and repository(holder).settings(GENERATION_CONFIG).get("eos_token_id")))


def _holder(checkpoint: Checkpoint, file: str) -> Checkpoint | None:
    """An adapter's own file counts before its base model's."""
    return next((part for part in (checkpoint, whole_model(checkpoint)) if file in repository(part)), None)


def check_loadable(checkpoint: Checkpoint) -> None:
    """Refuses what `load_weights` would, without loading the weights."""
    outline(checkpoint)
    for name, files in side_files(checkpoint).items():
        files.file(name)  # so that no failed download costs a finished training run


def load_weights(checkpoint: Checkpoint, dtype: torch.dtype, **placement: Any) -> Any:
    """An adapter is merged into its base model in fp32, whatever `dtype` is."""
    base = whole_model(checkpoint)
    with _unsharded():
        found = outline(checkpoint)
        merged = None if base is checkpoint else _merged(found, base, checkpoint)
    if merged is None:
        model = _load_whole(found, base, dtype, **placement)
    else:
        model, report = type(merged).from_pretrained(
            None, config=merged.config, state_dict=dict(merged.state_dict()), dtype=dtype, **LOADING, **placement
        )
        check_fit(report, checkpoint.path)
        model.name_or_path = model.config.name_or_path = checkpoint.path
    if checkpoint.edit:
        checkpoint.edit.apply(model)
    return model


def _load_whole(found: Outline, checkpoint: Checkpoint, dtype: torch.dtype, **placement: Any) -> Any:
    config = pretrained(transformers.AutoConfig, checkpoint)
    if _head_is_stored_apart(found):
        _tie(config, False)
    options = {"config": config, "dtype": dtype, "use_safetensors": found.stored.in_safetensors}
    model, report = pretrained(found.loader, checkpoint, weights_only=True, **options, **LOADING, **placement)
    check_fit(report, checkpoint.path)
    return model


def _merged(found: Outline, base: Checkpoint, adapter: Checkpoint) -> Any:
    model = _load_whole(found, base, torch.float32)
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    merge_adapter(model, repository(adapter))
    if tied:
        still_equal = torch.equal(model.get_output_embeddings().weight, model.get_input_embeddings().weight)
        _tie(model.config, still_equal)
    return model


def _head_is_stored_apart(found: Outline) -> bool:
    """Whether the config ties the head to embeddings from which it differs. Under ZeRO-3 transformers cannot tell."""
    stored_as = {target: name for name, target in found.renamed.items()}
    head = found.model.get_output_embeddings()
    name = next((f"{name}.weight" for name, module in found.model.named_modules() if module is head), "")
    pair = [stored_as[part] for part in (name, found.model.all_tied_weights_keys.get(name)) if part in stored_as]
    return len(pair) == 2 and not torch.equal(*(found.stored.read(part).float() for part in pair))


def _tie(config: Any, tied: bool) -> None:
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = tied


@contextmanager
def _unsharded() -> Iterator[None]:
    """Under ZeRO-3, transformers shards every model that it builds. Within this block it does not."""
    sharding = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = sharding


def _context_length(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # Past this length the longest row would change the positions of every row in its batch.
        return rope.get("original_max_position_embeddings") or config.original_max_position_embeddings
    return getattr(config, "max_position_embeddings", None)
