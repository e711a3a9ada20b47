"""The `engine` settings: how work is executed. They change the time, and never a cache key."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt


@dataclass(frozen=True)
class Engine:
    zero_stage: Literal[0, 1, 2, 3]  # 0 is plain torch, in this process
    ranks: PositiveInt  # per node
    nodes: PositiveInt
    node: NonNegativeInt
    address: str | None
    port: PositiveInt | None
    micro_batch: PositiveInt
    gradient_checkpointing: bool
    offload_optimizer: bool
    offload_parameters: bool
    checkpoint_minutes: NonNegativeFloat
    pack_tokens: PositiveInt
    decode_rows: PositiveInt

    def __post_init__(self) -> None:
        if not self.zero_stage and (self.size > 1 or self.offload_optimizer):
            raise ValueError("several ranks and offloading need engine=zero1, zero2 or zero3")
        if self.offload_parameters and self.zero_stage != 3:
            raise ValueError("offload_parameters needs engine=zero3")
        if self.node >= self.nodes:
            raise ValueError(f"node counts from 0, so it must be less than nodes ({self.nodes})")

    @property
    def size(self) -> int:
        return self.ranks * self.nodes
