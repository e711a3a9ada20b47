"""One number for each trainable weight, such as a gradient, with the arithmetic that update rules need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from runner.ranks.group import Group

VALUES_AT_ONCE = 2**24  # a shard can hold billions of values, and a product of two would need as much memory again


@dataclass(frozen=True, eq=False)
class Vector:
    """Each rank holds only its shards of the values. `dot` and `norm` cover all ranks, which call them together."""

    shards: Sequence[Tensor]
    group: Group

    def __add__(self, other: Vector) -> Vector:
        return Vector([left + right for left, right in zip(self.shards, other.shards, strict=True)], self.group)

    def __sub__(self, other: Vector) -> Vector:
        return Vector([left - right for left, right in zip(self.shards, other.shards, strict=True)], self.group)

    def __mul__(self, factor: float) -> Vector:
        return Vector([shard * factor for shard in self.shards], self.group)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Vector:
        return self * (1 / divisor)

    def __neg__(self) -> Vector:
        return self * -1

    def dot(self, other: Vector) -> float:
        sums = [
            (left * right).sum(dtype=torch.float64)
            for pair in zip(self.shards, other.shards, strict=True)
            for left, right in zip(*(shard.flatten().split(VALUES_AT_ONCE) for shard in pair), strict=True)
        ]
        return self.group.sum(torch.stack(sums).sum().to(self.group.device)).item()

    def norm(self) -> float:
        return math.sqrt(self.dot(self))
