"""Sketches of each example's loss gradient, for a whole batch from one backward pass.

A linear layer's gradient for one example is G'X: its output gradients times its inputs, over that
example's tokens. LoRA's matrices are small enough to form it. For a full layer, G and X are first
projected to a few columns each, so that the gradient itself never exists.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize
from transformers.pytorch_utils import Conv1D

from runner.errors import RunError
from runner.lm.heads import token_nll
from runner.lm.model import LanguageModel
from runner.records import Tokens
from runner.retrieval.retriever import Sketch

TINY = 1e-30  # a zero gradient stays zero, and a small one is still scaled to length 1


@dataclass(frozen=True)
class Probe:
    """One layer, and where each entry of its (projected) gradient goes in the sketch."""

    layer: torch.nn.Module
    left: Tensor | None  # [outputs, side]
    right: Tensor | None  # [inputs, side]
    bins: Tensor
    signs: Tensor


class Sketcher:
    def __init__(self, model: LanguageModel, sketch: Sketch) -> None:
        self._model, self._sketch = model.requires_grad_(False), sketch
        self.probes = _probes(model, sketch)

    def __call__(self, rows: Sequence[Tokens]) -> Tensor:
        """[rows, size], each of length 1 or zero."""
        sums = torch.zeros(self._sketch.size, len(rows), device=self._model.device)
        index, real = self._model.token_index(rows)
        tokens = int(index.max()) + 1

        def on_forward(probe: Probe, _: object, inputs: tuple[Tensor], output: Tensor) -> None:
            if inputs[0].shape[:-1].numel() != tokens:
                raise RunError("gradients of this architecture cannot be sketched: a layer sees only some tokens")
            x = _project(inputs[0].detach(), probe.right)
            output.register_hook(lambda grad: on_backward(probe, x, _project(grad, probe.left)))

        def on_backward(probe: Probe, x: Tensor, g: Tensor) -> None:
            x, g = x.to(sums.device), g.to(sums.device)
            gradient = ((g[index] * real[..., None]).mT @ x[index]).flatten(1)  # [rows, entries]
            if self._sketch.normalize_tensors:
                gradient = normalize(gradient, eps=TINY)
            sums.index_add_(0, probe.bins, (gradient * probe.signs).T.contiguous())

        with ExitStack() as hooks, torch.enable_grad():
            # No weight asks for a gradient, so none is computed; the backward pass is drawn through by this.
            embeddings = self._model.model.get_input_embeddings()
            hooks.enter_context(embeddings.register_forward_hook(lambda _, __, output: output.requires_grad_().clone()))
            for probe in self.probes:
                hooks.enter_context(probe.layer.register_forward_hook(partial(on_forward, probe)))
            token_nll(self._model, rows, share_prefixes=False).sum().backward()
        if not sums.isfinite().all():
            raise RunError("the model gives non-finite gradients, so they cannot be sketched")
        return normalize(sums.T, eps=TINY)


def _project(values: Tensor, projection: Tensor | None) -> Tensor:
    values = values.flatten(0, -2).float()
    return values if projection is None else values @ projection


def _probes(model: LanguageModel, sketch: Sketch) -> list[Probe]:
    generator = torch.Generator().manual_seed(sketch.seed)  # on the CPU, so the same on any hardware

    def signs(*shape: int) -> Tensor:
        return torch.randint(2, shape, generator=generator).float() * 2 - 1

    linear = {
        name: layer
        for name, layer in model.model.base_model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
    }
    adapters = [layer for name, layer in linear.items() if ".lora_" in name]
    layers = adapters or list(linear.values())
    projections: list[tuple[Tensor | None, Tensor | None]]
    if adapters:
        projections, entries = [(None, None)] * len(layers), [layer.weight.numel() for layer in layers]
    else:
        side = max(1, math.isqrt(sketch.size // len(layers)))
        projections, entries = [], [side * side] * len(layers)
        for layer in layers:
            outputs, inputs = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).shape
            projections.append(
                (signs(outputs, side).to(layer.weight.device), signs(inputs, side).to(layer.weight.device))
            )

    # A permutation followed by sums over equal bins, as one scatter.
    bins = (torch.randperm(sum(entries), generator=generator) % sketch.size).to(model.device).split(entries)
    flips = signs(sum(entries)).to(model.device).split(entries)
    return [
        Probe(layer, *pair, own, flip) for layer, pair, own, flip in zip(layers, projections, bins, flips, strict=True)
    ]
