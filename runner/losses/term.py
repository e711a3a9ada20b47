"""What a loss term is given, and what it gives back.

Terms use tensor methods only. That keeps torch out of a run that finds everything in the cache.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import FiniteFloat

from runner.records import Example

if TYPE_CHECKING:
    from torch import Tensor

Data = Literal["forget", "retain", "train"]


@dataclass(frozen=True)
class Draw:
    """One item of a batch: a row of each data set, and a seed that is this item's alone."""

    rows: Mapping[str, Example]
    seed: int


@dataclass(frozen=True)
class Outputs:
    """The model's outputs on the answer tokens of one term's examples, laid end to end."""

    logits: Tensor  # [tokens, vocabulary]
    labels: Tensor  # [tokens]
    lengths: Sequence[int]  # tokens per example
    reference: Tensor  # what `Term.reference` asks of the target: [examples], [tokens, vocabulary] or empty

    @cached_property
    def log_probs(self) -> Tensor:
        return self.logits.log_softmax(-1)

    @cached_property
    def token_nll(self) -> Tensor:
        return -self.log_probs.gather(1, self.labels[:, None])[:, 0]

    @cached_property
    def nll(self) -> Tensor:
        """Summed over each example's answer: [examples]."""
        lengths = self.labels.new_tensor(self.lengths)
        # A difference of running sums would lose digits in fp32; these are exact enough in fp64.
        totals = self.token_nll.double().cumsum(0)[lengths.cumsum(0) - 1]
        return totals.diff(prepend=totals.new_zeros(1)).float()


@dataclass(frozen=True, kw_only=True)
class Term:
    """The loop sums `loss` and divides by the count of tokens or draws in the whole global batch."""

    data: Data
    weight: FiniteFloat = 1.0

    per: ClassVar[Literal["token", "draw"]] = "token"
    # "nll" is computed once before training; "log_probs" keeps the target model in memory.
    reference: ClassVar[Literal["nll", "log_probs", "activations"] | None] = None

    def examples(self, draw: Draw) -> tuple[Example, ...]:
        return (draw.rows[self.data],)

    def loss(self, outputs: Outputs) -> Tensor:
        """One value per token or per draw, as `per` says."""
        raise NotImplementedError
