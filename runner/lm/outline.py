"""Builds a checkpoint's model without values, from its config and the headers of its weight files.

That takes no memory and goes through transformers' own loading, so it refuses what a real load would fail on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from runner import hub
from runner.errors import RunError, one_line
from runner.lm.contents import repository, whole_model
from runner.lm.stored import StoredWeights
from runner.records import Checkpoint
lazy from runner.lm.merging import merge_adapter

FULL_PRECISION = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
LOADING = {
    "attn_implementation": "eager",  # each architecture's own definition: SDPA drops Gemma's soft cap
    "use_kernels": False,  # they are fetched from the hub, and chosen for inference: not all have a gradient
    "output_loading_info": True,
    "ignore_mismatched_sizes": True,  # `check_fit` refuses them, in fewer words
}


@dataclass(frozen=True)
class Outline:
    loader: Any  # the Auto class that loads it
    model: Any
    stored: StoredWeights  # of the base model, for an adapter
    # The model's name for each stored tensor that it loads. Transformers renames some, and reshapes or joins others.
    renamed: dict[str, str]
    converted: dict[str, str]


def pretrained(loader: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    with hub.explained(checkpoint.path, "model", hub.OFFLINE_HINT):
        return loader.from_pretrained(
            checkpoint.path, revision=checkpoint.revision, trust_remote_code=checkpoint.trust_remote_code, **options
        )


def outline(checkpoint: Checkpoint) -> Outline:
    """A multimodal model is loaded without its vision tower, if transformers can and no adapter needs it."""
    base = whole_model(checkpoint)
    config = pretrained(transformers.AutoConfig, base)
    _refuse_quantised(config, base.path)
    loaders, stored, refusals = _loaders(config, base), StoredWeights(repository(base)), []
    for loader in loaders:
        try:
            model = _empty_model(loader, config, stored, base)
            found = Outline(loader, model, stored, *_model_names(model, stored))
            _refuse_integer_weights(found, base.path)
            if base is not checkpoint:
                merge_adapter(model, repository(checkpoint))
            return found
        except RunError as error:
            refusals.append(error)
    raise refusals[0]


def check_fit(report: dict[str, Any], path: str) -> None:
    if wrong := sorted(report["missing_keys"]) + sorted(name for name, *_ in report["mismatched_keys"]):
        raise RunError(f"the weights of '{path}' do not fit its config: {wrong[0]} is missing or of another shape")


def _loaders(config: Any, checkpoint: Checkpoint) -> list[Any]:
    remote = getattr(config, "auto_map", {})
    kinds = {
        transformers.AutoModelForCausalLM: transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
        transformers.AutoModelForMultimodalLM: transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING,
    }
    loaders = [loader for loader, known in kinds.items() if type(config) in known or loader.__name__ in remote]
    if not (loaders and _is_causal(config)):
        kind = (config.architectures or [config.model_type])[0]
        raise RunError(f"'{checkpoint.path}' is a {kind}, not a causal (decoder-only) language model")
    return loaders


def _is_causal(config: Any) -> bool:
    """Transformers would load BERT or a classifier as a causal model too."""
    text = config.get_text_config()
    return not (
        config.is_encoder_decoder
        or config.model_type == "xlnet"
        or (type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False))
        or getattr(text, "use_bidirectional_attention", None) in (True, "all")
        or getattr(text, "is_causal", None) is False
        or any(name.endswith(("Classification", "QuestionAnswering")) for name in config.architectures or ())
    )


def _empty_model(loader: Any, config: Any, stored: StoredWeights, checkpoint: Checkpoint) -> Any:
    remote = checkpoint.trust_remote_code and loader.__name__ in getattr(config, "auto_map", {})
    options = {"code_revision": checkpoint.revision} if remote else {}
    try:
        with _quiet():
            with torch.device("meta"):
                shell = loader.from_config(
                    config, trust_remote_code=checkpoint.trust_remote_code, attn_implementation="eager", **options
                )
            model, report = type(shell).from_pretrained(
                None, config=shell.config, state_dict=stored.tensors, dtype=torch.float32, device_map="meta", **LOADING
            )
    except Exception as error:  # an architecture's own code can object to its config in any way
        raise RunError(f"cannot load model '{checkpoint.path}' as its config says: {one_line(error)}") from error
    check_fit(report, checkpoint.path)
    return model


def _model_names(model: Any, stored: StoredWeights) -> tuple[dict[str, str], dict[str, str]]:
    renamings = [step for step in model._weight_conversions if isinstance(step, WeightRenaming)]
    converters = [step for step in model._weight_conversions if isinstance(step, WeightConverter)]
    state, renamed, converted = model.state_dict(), {}, {}
    for name in stored.tensors:
        target, conversion = rename_source_key(name, renamings, converters, model.base_model_prefix, state)
        if target in state and conversion:
            converted[name] = target
        elif target in state or name in state:
            renamed[name] = target if target in state else name
    return renamed, converted


def _refuse_quantised(config: Any, path: str) -> None:
    for part in (config, config.get_text_config()):
        if settings := getattr(part, "quantization_config", None) or getattr(part, "quantization", None):
            raise _quantised(path, settings.get("quant_method", "its config says so"))


def _refuse_integer_weights(found: Outline, path: str) -> None:
    """Transformers would read them as numbers, without their scales."""
    parameters = {name for name, weight in found.model.named_parameters() if weight.is_floating_point()}
    for name, target in (found.renamed | found.converted).items():
        if target in parameters and (dtype := found.stored.tensors[name].dtype) not in FULL_PRECISION:
            raise _quantised(path, f"{name} is {dtype}")


def _quantised(path: str, how: str) -> RunError:
    return RunError(
        f"'{path}' is quantised ({how}), and cannot hold the small changes that unlearning makes; "
        "use the model that it was made from or a dequantised copy (for an adapter, name that in "
        f"{hub.ADAPTER_CONFIG}), and check the result with attack=quantize before you quantise it again"
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Or transformers prints its loading report once more for each outline."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
