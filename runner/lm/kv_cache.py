"""Keys and values of the rows being decoded, one slot per row, and the layouts that use them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from runner.lm.attention import Layer, Queries, TreeLayout
from runner.lm.packing import Pack


class Slots:
    def __init__(self, count: int, length: int) -> None:
        self._count, self._length = count, length
        self._layers: dict[torch.nn.Module, list[Tensor]] = {}  # keys and values: [slots, heads, length, width]

    def write(self, layer: Layer, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        if layer.module not in self._layers:
            self._layers[layer.module] = [
                states.new_zeros(self._count, states.shape[1], self._length, states.shape[2]) for states in (key, value)
            ]
        for stored, states in zip(self._layers[layer.module], (key, value), strict=True):
            stored[slots.to(key.device), :, positions.to(key.device)] = states
        return self._layers[layer.module]

    def move(self, source: int, destination: int, length: int) -> None:
        for pair in self._layers.values():
            for stored in pair:
                stored[destination, :, :length] = stored[source, :, :length]


class Prefill:
    """Reads a pack of new rows, and fills their slots."""

    def __init__(self, cache: Slots, pack: Pack, slots: Sequence[int], device: torch.device) -> None:
        self._cache = cache
        self._tree = TreeLayout(pack, device)
        cells = [(slot, *cell) for slot, path in zip(slots, pack.paths, strict=True) for cell in enumerate(path)]
        self._slots, self._positions, self._nodes = torch.tensor(cells, device=device).T

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        nodes = self._nodes.to(key.device)
        self._cache.write(layer, self._slots, self._positions, key[nodes], value[nodes])
        return self._tree.attend(layer, query, key, value)


class Step:
    """Reads one more token for each of the first slots. `span` is the longest of their rows."""

    def __init__(self, cache: Slots, positions: Tensor, span: int) -> None:
        self._cache, self._positions, self._span = cache, positions, span
        self._slots = torch.arange(len(positions), device=positions.device)
        self._queries = Queries(positions[:, None])

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        stored = self._cache.write(layer, self._slots, self._positions, key, value)
        keys, values = (states[: len(query), :, : self._span] for states in stored)
        return self._queries.attend(layer, query[:, None], keys, values)[:, 0]
