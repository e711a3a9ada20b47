"""Saves a changed model in the image of the one that it started from, so that nothing of that one is lost."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from runner import hub
from runner.core.files import write_text
from runner.errors import RunError
from runner.lm.contents import repository, side_files, whole_model
from runner.lm.outline import Outline, outline, pretrained
from runner.records import Checkpoint

DTYPE_KEYS = ("dtype", "torch_dtype")


def save_model(state: Mapping[str, Tensor], config: Any, start: Checkpoint, folder: Path) -> None:
    """Writes fp32 weights and their config. Tensors that the model did not load, such as a vision tower, are kept."""
    found = outline(start)
    changed = _under_stored_names(state, found)

    def tensor_of(name: str) -> Tensor:
        tensor = changed[name] if name in changed else found.stored.read(name)
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    found.stored.write_alike(folder, tensor_of, [name for name in changed if name not in found.stored.tensors])
    write_config(_settings(config, whole_model(start)), folder)


def copy_side_files(start: Checkpoint, folder: Path) -> None:
    """Copied, because what transformers saves can tokenise differently: it drops Llama's `legacy` flag, for one."""
    for name, files in side_files(start).items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(files.file(name), folder / name)


def write_config(settings: Mapping[str, Any], folder: Path) -> None:
    write_text(folder / hub.CONFIG, json.dumps(settings, indent=2) + "\n")  # not `write_json`: some hold Infinity


def with_dtypes(settings: Mapping[str, Any], source: Mapping[str, Any] | None) -> dict[str, Any]:
    """A config whose dtypes, at any depth, are those of `source`, or else fp32."""
    changed = dict(settings)
    for key, value in settings.items():
        if isinstance(value, dict):
            changed[key] = with_dtypes(value, source and source.get(key))
        elif key in DTYPE_KEYS:
            changed[key] = (source or {}).get(key, "float32")
    return changed


def _under_stored_names(state: Mapping[str, Tensor], found: Outline) -> dict[str, Tensor]:
    changed = {name: state[target] for name, target in found.renamed.items()}
    # What remains was converted as it loaded, or is new: a head that an adapter has untied.
    written = {tensor.data_ptr() for tensor in changed.values()}
    rest = {name: tensor for name, tensor in state.items() if tensor.data_ptr() not in written}
    prefix = f"{found.model.base_model_prefix}."
    for name, tensor in revert_weight_conversion(found.model, rest).items():
        spellings = (name, name.removeprefix(prefix), prefix + name)  # transformers accepts any of these
        changed[next((spelling for spelling in spellings if spelling in found.converted), name)] = tensor
    if stale := found.converted.keys() - changed.keys():
        raise RunError(f"transformers cannot convert {min(stale)} back to the form in which it was stored")
    return changed


def _settings(config: Any, base: Checkpoint) -> dict[str, Any]:
    """The input's own config.json, in fp32 and with what loading had to change."""
    settings = with_dtypes(repository(base).settings(hub.CONFIG), None)
    text = settings.get("text_config") or settings
    before = pretrained(transformers.AutoConfig, base)
    if (size := config.get_text_config().vocab_size) != before.get_text_config().vocab_size:
        text["vocab_size"] = size
    if getattr(before, "tie_word_embeddings", False) and not getattr(config, "tie_word_embeddings", False):
        settings["tie_word_embeddings"] = text["tie_word_embeddings"] = False
    return settings
