"""A faster order of the linear layers' products, for decoding on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from runner.lm.model import LanguageModel


@contextmanager
def weights_first(model: LanguageModel) -> Iterator[None]:
    """In this order MKL multiplies a few rows up to twice as fast, and 256 rows no slower."""
    on_mkl = model.device.type == "cpu" and torch.backends.mkl.is_available() and model.model.dtype == torch.float32
    layers = [
        layer for layer in model.modules() if on_mkl and type(layer) is nn.Linear and "forward" not in vars(layer)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_product, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _product(layer: nn.Linear, inputs: Tensor) -> Tensor:
    outputs = (layer.weight @ inputs.flatten(0, -2).T).T.contiguous().unflatten(0, inputs.shape[:-1])
    return outputs if layer.bias is None else outputs.add_(layer.bias)
