"""Attention over packed tokens, plugged into transformers as an attention implementation.

Every other layer sees one flat row of tokens. Only here are they gathered back into sequences,
so the cost follows the sequences' own lengths, not the square of the packed length.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from runner.lm.packing import Pack

PACKED = "unlearn_packed"

# The architecture's own rule (causal, sliding, chunked) on batch, head, query and key positions.
MaskRule = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    module: torch.nn.Module
    rule: MaskRule
    scale: float | None
    softcap: float | None


class Layout(Protocol):
    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """All four tensors are [tokens, heads, width]."""


@dataclass(frozen=True)
class Queries:
    """Where a rectangle of queries sits. Their keys are at positions 0, 1, 2 and so on."""

    positions: Tensor  # [rows, queries]
    visible: Tensor | None = None  # [rows, keys], where some keys are hidden
    _masks: dict[tuple[MaskRule, int, torch.device], Tensor] = field(default_factory=dict)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """`query` is [rows, queries, heads, width]; `key` and `value` [rows, kv_heads, keys, width]."""
        rows, length, heads, width = query.shape
        groups = heads // key.shape[1]
        mask = self._mask(layer.rule, groups, value)
        # Heads that share a key are folded into the query axis, so that no key is copied.
        query = query.transpose(1, 2).reshape(rows, key.shape[1], groups * length, width)
        if layer.softcap is None:
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=layer.scale)
        else:
            scores = query @ key.mT * (layer.scale or width**-0.5)
            scores = (torch.tanh(scores / layer.softcap) * layer.softcap) + mask
            output = scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        return output.reshape(rows, heads, length, -1).transpose(1, 2)

    def _mask(self, rule: MaskRule, groups: int, value: Tensor) -> Tensor:
        name = (rule, groups, value.device)
        if name not in self._masks:
            queries = self.positions.repeat(1, groups)[:, None, :, None]
            keys = torch.arange(value.shape[2], device=queries.device)
            zero = queries.new_zeros((1, 1, 1, 1))
            mask = rule(zero, zero, queries, keys) & (keys <= queries)
            mask = mask if self.visible is None else mask & self.visible[:, None, None]
            self._masks[name] = torch.where(mask, 0, -torch.inf).to(value)  # or SDPA converts it in every layer
        return self._masks[name]


class TreeLayout:
    """Each sequence asks with the nodes that it added to the tree, and sees its whole path."""

    def __init__(self, pack: Pack, device: torch.device, hidden: int | None = None) -> None:
        self._blocks: list[Queries] = []
        order, offset, asking, seen = [0] * len(pack.tokens), 0, [], []
        tokens, positions = torch.tensor([pack.tokens, pack.positions])
        for members in _similar_shapes(pack, device):
            added = [pack.paths[index][pack.shared[index] :] for index in members]
            asking.append(_rectangle(added))
            seen.append(_rectangle([pack.paths[index] for index in members]))
            visible = None if hidden is None else (tokens[seen[-1]] != hidden).to(device, non_blocking=True)
            self._blocks.append(Queries(positions[asking[-1]].to(device, non_blocking=True), visible))
            for nodes in added:
                order[nodes[0] : nodes[-1] + 1] = range(offset, offset + len(nodes))
                offset += asking[-1].shape[1]
        self._asking, self._seen = _Gather(asking, device), _Gather(seen, device)
        self._in_order = _Gather([torch.tensor(order)], device)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        parts = zip(self._blocks, self._asking(query), self._seen(key), self._seen(value), strict=True)
        outputs = [block.attend(layer, q, k.transpose(1, 2), v.transpose(1, 2)) for block, q, k, v in parts]
        return self._in_order(torch.cat([output.flatten(0, 1) for output in outputs]))[0]


class _Gather:
    """Takes the nodes of several rectangles in one pass, and so does its gradient."""

    def __init__(self, rectangles: list[Tensor], device: torch.device) -> None:
        self._shapes = [rectangle.shape for rectangle in rectangles]
        self._nodes = torch.cat([rectangle.flatten() for rectangle in rectangles]).to(device, non_blocking=True)

    def __call__(self, states: Tensor) -> list[Tensor]:
        parts = states.index_select(0, self._nodes.to(states.device)).split([shape.numel() for shape in self._shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]


def _similar_shapes(pack: Pack, device: torch.device) -> list[list[int]]:
    """Groups sequences by their numbers of queries and keys. A CPU pays for padding, and a GPU for each group."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, (path, shared) in enumerate(zip(pack.paths, pack.shared, strict=True)):
        if queries := len(path) - shared:
            if device.type == "cpu":
                shape = (queries // 16, len(path) // 32)
            else:
                shape = (max(queries, 32).bit_length(), max(len(path), 64).bit_length())
            groups.setdefault(shape, []).append(index)
    return list(groups.values())


def _rectangle(rows: list[list[int]]) -> Tensor:
    """Pads by repeating the last node: a repeated key lies in the future, a repeated query is dropped."""
    width = max(map(len, rows))
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows])


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: MaskRule, **options: Any
) -> tuple[Tensor, None]:
    layer = Layer(module, attention_mask, options.get("scaling"), options.get("softcap"))
    flat = (states[0].transpose(0, 1) for states in (query, key, value))
    return options["packed_layout"].attend(layer, *flat)[None], None


def _mask_rule(mask_function: MaskRule, **_: Any) -> MaskRule:
    """Hands the rule itself to `_attention`, in place of a mask over the packed row."""
    return mask_function


AttentionInterface.register(PACKED, _attention)
AttentionMaskInterface.register(PACKED, _mask_rule)
