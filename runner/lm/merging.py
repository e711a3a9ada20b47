"""Merges a user's PEFT adapter into its base model."""

import warnings
from typing import Any

import torch
from peft import PeftConfig, PeftModel, set_peft_model_state_dict
from torch import Tensor

from runner import hub
from runner.errors import RunError, one_line
from runner.lm.stored import read_file

ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
SAVED_TWICE = {"modules_to_save", "original_module", "token_adapter"}  # by PEFT, which loads the other copy


def merge_adapter(model: Any, adapter: hub.Repository) -> None:
    """Changes `model`, whose head is afterwards a tensor of its own. On a model without values, it only checks."""
    name = next((name for name in ADAPTER_WEIGHTS if name in adapter), None)
    if name is None:
        raise RunError(f"the adapter '{adapter.path}' has no {ADAPTER_WEIGHTS[0]}")
    tensors = read_file(adapter, name)
    # PEFT warns of tied heads, which are dealt with here. New rows of a larger vocabulary are drawn at random.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        try:
            _merge(model, adapter, tensors)
        except RunError, MemoryError:
            raise
        except Exception as error:  # each of PEFT's methods objects in its own way
            raise RunError(
                f"the adapter '{adapter.path}' cannot be merged into its base model: {one_line(error)[:300]}"
            ) from error


def _merge(model: Any, adapter: hub.Repository, tensors: dict[str, Tensor]) -> None:
    config = PeftConfig.from_pretrained(str(adapter.file(hub.ADAPTER_CONFIG).parent))
    if config.task_type not in (None, "CAUSAL_LM"):
        raise ValueError(f"it is for {config.task_type}, not for generating text")
    if config.is_prompt_learning or config.is_adaption_prompt or getattr(config, "layer_replication", None):
        raise ValueError("it adds virtual tokens or layers, which the base model has no weights for")
    config.inference_mode = True
    _fit_vocabulary(model, tensors)
    head = model.get_output_embeddings()
    with model.device:
        adapted = PeftModel(model, config)
    _load_strictly(adapted, tensors)
    # Or what is merged into a tied head would change the embeddings too, and the other way round.
    head.weight = torch.nn.Parameter(head.weight.detach().clone())
    adapted.merge_and_unload()


def _load_strictly(adapted: Any, tensors: dict[str, Tensor]) -> None:
    """PEFT would skip what does not fit, and leave a model that is only partly adapted."""
    report: Any = set_peft_model_state_dict(adapted, tensors)
    parameters, missing = dict(adapted.named_parameters(remove_duplicate=False)), set(report.missing_keys)
    loaded = {parameter for name, parameter in parameters.items() if name not in missing}
    for name, parameter in parameters.items():
        if "default" in name.split(".") and parameter not in loaded:  # that is PEFT's name for the adapter
            raise ValueError(f"it lacks {name}")
    for name in report.unexpected_keys:
        if not SAVED_TWICE.intersection(name.split(".")):
            raise ValueError(f"the model has no place for {name}")


def _fit_vocabulary(model: Any, tensors: dict[str, Tensor]) -> None:
    """An adapter that was trained with added tokens holds whole embeddings of the new size."""
    embeddings = model.get_input_embeddings()
    leaf = next(name for name, module in model.named_modules() if module is embeddings).rpartition(".")[2]
    endings = tuple(f".{leaf}{wrapper}.weight" for wrapper in ("", ".base_layer", ".token_adapter.base_layer"))
    for name, tensor in tensors.items():
        if name.endswith(endings) and len(tensor) != len(embeddings.weight):
            model.resize_token_embeddings(len(tensor), mean_resizing=False)
