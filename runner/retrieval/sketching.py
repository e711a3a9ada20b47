"""Sketches of each example's loss gradient, for a whole batch from one backward pass.

A linear layer's gradient for one example is G'X: its output gradients times its inputs, over that
example's tokens. LoRA's matrices are small enough to form it. For a full layer, G and X are first
projected to a few columns each, so that the gradient itself never exists.

The experts of a mixture model hide which token went where. So their inputs and output gradients
are kept, and they run again for each example alone.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from more_itertools import map_reduce
from torch import Tensor
from torch.nn.functional import normalize
from transformers.pytorch_utils import Conv1D

from runner.errors import RunError
from runner.lm.blocks import expert_weights, linear_layers, text_backbone
from runner.lm.heads import token_nll
from runner.lm.model import LanguageModel
from runner.records import Tokens
from runner.retrieval.retriever import Sketch

TINY = 1e-30  # a zero gradient stays zero, and a small one is still scaled to length 1


@dataclass(frozen=True)
class Probe:
    """One layer, and where each entry of its (projected) gradient goes in the sketch."""

    layer: torch.nn.Module  # a linear layer, or the experts that `weight` belongs to
    weight: Tensor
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
        expert_calls: list[tuple[list[Probe], list[Tensor], Tensor]] = []

        def on_forward(probe: Probe, _: object, inputs: tuple[Tensor], output: Tensor) -> None:
            if inputs[0].shape[:-1].numel() != tokens:
                raise RunError("gradients of this architecture cannot be sketched: a layer sees only some tokens")
            x = _project(inputs[0].detach(), probe.right)
            output.register_hook(lambda grad: on_backward(probe, x, _project(grad, probe.left)))

        def on_backward(probe: Probe, x: Tensor, g: Tensor) -> None:
            x, g = x.to(sums.device), g.to(sums.device)
            add(probe, ((g[index] * real[..., None]).mT @ x[index]).flatten(1))

        def on_experts(probes: list[Probe], _: object, inputs: tuple[Tensor, ...], named: Any, output: Tensor) -> None:
            # Most experts get (states, choices, shares); Llama 4's get a copy of the states for each expert.
            if named or not all(isinstance(part, Tensor) and len(part) % tokens == 0 for part in inputs):
                raise RunError("gradients of this architecture cannot be sketched: its experts are of an unknown kind")
            kept = [part.detach() for part in inputs]
            output.register_hook(lambda grad: expert_calls.append((probes, kept, grad)))

        def add(probe: Probe, gradient: Tensor) -> None:  # [rows, entries]
            if self._sketch.normalize_tensors:
                gradient = normalize(gradient, eps=TINY)
            sums.index_add_(0, probe.bins, (gradient * probe.signs).T.contiguous())

        with ExitStack() as hooks, torch.enable_grad():
            # No weight asks for a gradient, so none is computed; the backward pass is drawn through by this.
            embeddings = self._model.model.get_input_embeddings()
            hooks.enter_context(embeddings.register_forward_hook(lambda _, __, output: output.requires_grad_().clone()))
            for layer, probes in map_reduce(self.probes, lambda probe: probe.layer).items():
                if isinstance(layer, torch.nn.Linear | Conv1D):
                    hooks.enter_context(layer.register_forward_hook(partial(on_forward, probes[0])))
                else:
                    hooks.enter_context(layer.register_forward_hook(partial(on_experts, probes), with_kwargs=True))
            token_nll(self._model, rows, share_prefixes=False).sum().backward()
        for probes, inputs, grad in expert_calls:
            places = [row[is_real].to(grad.device) for row, is_real in zip(index, real, strict=True)]
            by_row = [_expert_gradients(probes, inputs, grad, row, tokens) for row in places]
            for probe, gradients in zip(probes, zip(*by_row, strict=True), strict=True):
                add(probe, torch.stack(gradients).to(sums.device))
        if not sums.isfinite().all():
            raise RunError("the model gives non-finite gradients, so they cannot be sketched")
        return normalize(sums.T, eps=TINY)


@torch.enable_grad()
def _expert_gradients(
    probes: Sequence[Probe], inputs: Sequence[Tensor], grad: Tensor, places: Tensor, tokens: int
) -> list[Tensor]:
    """The entries of each probe's (projected) gradient, from the tokens at `places` alone."""

    def chosen(values: Tensor) -> Tensor:
        return values.unflatten(0, (-1, tokens))[:, places].flatten(0, 1)

    weights = [probe.weight.requires_grad_() for probe in probes]
    gradients = torch.autograd.grad(probes[0].layer(*map(chosen, inputs)), weights, chosen(grad))
    for weight in weights:
        weight.requires_grad_(False)
    return [
        _project(_project(gradient, probe.right).T, probe.left).T.flatten()
        for probe, gradient in zip(probes, gradients, strict=True)
    ]


def _project(values: Tensor, projection: Tensor | None) -> Tensor:
    values = values.flatten(0, -2).float()
    return values if projection is None else values @ projection


def _probes(model: LanguageModel, sketch: Sketch) -> list[Probe]:
    generator = torch.Generator().manual_seed(sketch.seed)  # on the CPU, so the same on any hardware

    def signs(*shape: int) -> Tensor:
        return torch.randint(2, shape, generator=generator).float() * 2 - 1

    found = _weights(model.model)
    adapters = [pair for name, pair in found.items() if ".lora_" in name]
    layers = adapters or list(found.values())
    projections: list[tuple[Tensor | None, Tensor | None]]
    if adapters:
        projections, entries = [(None, None)] * len(layers), [weight.numel() for _, weight in layers]
    else:
        side = max(1, math.isqrt(sketch.size // len(layers)))
        projections, entries = [], [side * side] * len(layers)
        for layer, weight in layers:
            # Experts count as one tall matrix.
            outputs, inputs = (weight.T if isinstance(layer, Conv1D) else weight.flatten(0, -2)).shape
            projections.append((signs(outputs, side).to(weight.device), signs(inputs, side).to(weight.device)))

    # A permutation followed by sums over equal bins, as one scatter.
    bins = (torch.randperm(sum(entries), generator=generator) % sketch.size).to(model.device).split(entries)
    flips = signs(sum(entries)).to(model.device).split(entries)
    return [
        Probe(*layer, *pair, places, flip)
        for layer, pair, places, flip in zip(layers, projections, bins, flips, strict=True)
    ]


def _weights(model: Any) -> dict[str, tuple[torch.nn.Module, Any]]:
    """Each matrix of the text part, with the module whose call uses it."""
    inside = set(text_backbone(model).modules())
    found = {name: (layer, layer.weight) for name, layer in linear_layers(model).items() if layer in inside}
    for name, weight in expert_weights(model).items():
        # With LoRA, PEFT wraps the experts once for each of their weights, each time as a `base_layer`.
        outermost = name.rpartition(".")[0].partition(".base_layer")[0]
        experts = model.get_submodule(outermost)
        found |= {inner: (experts, found[inner][1]) for inner in found if inner.startswith(f"{outermost}.")}
        found[name] = (experts, weight)
    return found
