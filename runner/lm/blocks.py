"""Finds a model's text part, blocks, projections and experts, whatever the architecture calls them."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from runner.errors import RunError


def is_multimodal(model: Any) -> bool:
    return model.config.get_text_config() is not model.config


def text_backbone(model: Any) -> Any:
    """What turns tokens into the states that the head reads."""
    return model.get_decoder() if is_multimodal(model) else model.base_model


def text_modules(model: Any) -> dict[str, nn.Module]:
    """Every module by name, but for those that only images or sound go through."""
    parts = [model.get_decoder(), model.get_output_embeddings()] if is_multimodal(model) else [model]
    members = {module for part in parts for module in part.modules()}
    return {name: module for name, module in model.named_modules() if module in members}


def linear_layers(model: Any) -> dict[str, nn.Module]:
    """Those of the text part, without the head, and without routers that return their choice of experts."""
    head = model.get_output_embeddings()
    return {
        name: module
        for name, module in text_modules(model).items()
        if isinstance(module, nn.Linear | Conv1D) and module is not head and "Router" not in type(module).__name__
    }


def expert_weights(model: Any) -> dict[str, nn.Parameter]:
    """The parameters in which a mixture model stacks one matrix for each expert."""
    return {
        f"{name}.{leaf}": weight
        for name, module in text_modules(model).items()
        if "Experts" in type(module).__name__
        for leaf, weight in module.named_parameters(recurse=False)
        if len(getattr(weight, "ds_shape", weight.shape)) == 3  # a ZeRO-3 shard has lost its shape
    }


def block_list(model: Any) -> tuple[nn.Module, str]:
    """The module that holds the blocks, and the name under which it does."""
    count = model.config.get_text_config().num_hidden_layers
    for parent in model.get_decoder().modules():
        for name, child in parent.named_children():
            if isinstance(child, nn.ModuleList) and len(child) == count:
                return parent, name
    raise RunError(f"{type(model).__name__} has no list of decoder blocks")


def blocks(model: Any) -> list[nn.Module]:
    return list(getattr(*block_list(model)))


def projections(block: nn.Module, width: int) -> dict[str, nn.Module]:
    """The layers that write to the residual stream: under "attention" and "mlp", where the block has them."""
    found: dict[str, nn.Module] = {}
    for name, module in block.named_modules():
        if (
            isinstance(module, nn.Linear | Conv1D)
            and getattr(module, "out_features", getattr(module, "nf", 0)) == width
        ):
            found["attention" if "attn" in name or "attention" in name else "mlp"] = module  # the last one stays
    return found


def weight_matrices(model: Any) -> Iterator[Tensor]:
    """Views of the blocks' matrices, experts' included, with the inputs along the last axis."""
    for block in blocks(model):
        for module in block.modules():
            for weight in module.parameters(recurse=False):
                if weight.ndim > 1:
                    yield weight.data.T if isinstance(module, Conv1D) else weight.data


def hidden(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """A block's or a layer's output, as [tokens, width]."""
    return (output if isinstance(output, Tensor) else output[0]).flatten(0, -2)
