"""Lays token sequences out as a prefix tree: no padding, and each shared prefix once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq


@dataclass(frozen=True)
class Pack:
    tokens: list[int]  # per node
    positions: list[int]  # per node
    paths: list[list[int]]  # per sequence, the node at each position
    shared: list[int]  # per sequence, how many leading nodes came from earlier sequences


def pack(sequences: Sequence[Sequence[int]], share_prefixes: bool = True) -> Pack:
    nodes: dict[tuple[int, int], int] = {}
    packed = Pack([], [], [], [])
    for number, sequence in enumerate(sequences):
        known = len(nodes)
        path, node = [], -1 if share_prefixes else -1 - number  # the root
        for position, token in enumerate(sequence):
            node = nodes.setdefault((node, token), len(nodes))
            if node == len(packed.tokens):
                packed.tokens.append(token)
                packed.positions.append(position)
            path.append(node)
        packed.paths.append(path)
        packed.shared.append(len(path) - (len(nodes) - known))
    return packed


def batches(sequences: Sequence[tuple[int, ...]], budget: int, share_prefixes: bool = True) -> Iterator[list[int]]:
    """Indices of sequences in groups of at most `budget` tokens, neighbours in the tree together."""
    batch: list[int] = []
    used = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        new = len(sequence)
        if batch and share_prefixes:
            new -= sum(takewhile(bool, map(eq, sequences[batch[-1]], sequence, strict=False)))
        if batch and used + new > budget:
            yield batch
            batch, used, new = [], 0, len(sequence)
        batch.append(index)
        used += new
    if batch:
        yield batch
