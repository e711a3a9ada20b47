"""Finds a model's decoder blocks and their output projections by shape, whatever the architecture calls them."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from runner.errors import RunError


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
