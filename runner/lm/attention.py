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
        mask = self._mask(layer.rule, groups, key)
        # Heads that share a key are folded into the query axis, so that no key is copied.
        query = query.transpose(1, 2).reshape(rows, key.shape[1], groups * length, width)
        if layer.softcap is None:
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=layer.scale)
        else:
            scores = query @ key.mT * (layer.scale or width**-0.5)
            scores = (torch.tanh(scores / layer.softcap) * layer.softcap).masked_fill(~mask, -torch.inf)
            output = scores.softmax(-1, dtype=torch.float32).to(value.dtype) @ value
        return output.reshape(rows, heads, length, -1).transpose(1, 2)

    def _mask(self, rule: MaskRule, groups: int, key: Tensor) -> Tensor:
        name = (rule, groups, key.device)
        if name not in self._masks:
            queries = self.positions.repeat(1, groups)[:, None, :, None]
            keys = torch.arange(key.shape[2], device=queries.device)
            zero = queries.new_zeros((1, 1, 1, 1))
            mask = rule(zero, zero, queries, keys) & (keys <= queries)
            self._masks[name] = (mask if self.visible is None else mask & self.visible[:, None, None]).to(key.device)
        return self._masks[name]


class TreeLayout:
    """Each sequence asks with the nodes that it added to the tree, and sees its whole path."""

    def __init__(self, pack: Pack, device: torch.device, hidden: int | None = None) -> None:
        self._blocks = []
        order, offset = [0] * len(pack.tokens), 0
        positions = torch.tensor(pack.positions, device=device)
        for members in _similar_shapes(pack):
            added = [pack.paths[index][pack.shared[index] :] for index in members]
            queries = _rectangle(added, device)
            keys = _rectangle([pack.paths[index] for index in members], device)
            visible = None if hidden is None else torch.tensor(pack.tokens, device=device)[keys] != hidden
            self._blocks.append((queries, keys, Queries(positions[queries], visible)))
            for nodes in added:
                order[nodes[0] : nodes[-1] + 1] = range(offset, offset + len(nodes))
                offset += queries.shape[1]
        self._order = torch.tensor(order, device=device)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        outputs = [
            block.attend(
                layer, _take(query, asking), _take(key, seen).transpose(1, 2), _take(value, seen).transpose(1, 2)
            )
            for asking, seen, block in self._blocks
        ]
        return _take(torch.cat([output.flatten(0, 1) for output in outputs]), self._order)


def _similar_shapes(pack: Pack) -> list[list[int]]:
    """Groups sequences whose numbers of queries and keys are within a factor of two."""
    groups: dict[tuple[int, int], list[int]] = {}
    for index, (path, shared) in enumerate(zip(pack.paths, pack.shared, strict=True)):
        if shared < len(path):
            # Below these sizes another kernel launch costs more than the padding.
            shape = (max(len(path) - shared, 32).bit_length(), max(len(path), 64).bit_length())
            groups.setdefault(shape, []).append(index)
    return list(groups.values())


def _rectangle(rows: list[list[int]], device: torch.device) -> Tensor:
    """Pads by repeating the last node: a repeated key lies in the future, a repeated query is dropped."""
    width = max(map(len, rows))
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)


def _take(states: Tensor, index: Tensor) -> Tensor:
    return states.index_select(0, index.flatten().to(states.device)).unflatten(0, index.shape)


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
