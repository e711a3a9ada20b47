"""RMU (Li et al., 2024): a block's output is steered to noise on forget text, and held in place on retain text."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
lazy import torch

from runner.errors import check_layer
from runner.losses.term import Term

# A dataclass evaluates its annotations, which would end the lazy import. An alias is not evaluated.
type Tensor = torch.Tensor


@dataclass(frozen=True)
class Activations:
    """A block's outputs at the positions that predict answer tokens, laid end to end."""

    states: Tensor  # [tokens, width]
    reference: Tensor  # the target's, if the term asks for them
    topics: Sequence[str]  # per example
    lengths: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class BlockTerm(Term):
    """A term on one block's output. With one in a method, only MLP down projections train."""

    layer: NonNegativeInt | None = None  # from 0; a quarter of the way up if None
    trained_blocks: PositiveInt = 3  # the last of them is `layer`

    def blocks(self, count: int) -> range:
        """The blocks that train, in a model that has `count` blocks."""
        layer = min(max(2, count // 4), count - 1) if self.layer is None else self.layer
        check_layer(layer, count)
        return range(max(0, layer + 1 - self.trained_blocks), layer + 1)

    @property
    def needs_norm(self) -> bool:
        return False

    def with_norm(self, norm: float) -> Self:
        """Called if `needs_norm`, with the median norm of the target's activations."""
        return self

    def block_loss(self, activations: Activations) -> Tensor:
        """One value per token."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Steer(BlockTerm):
    coefficient: PositiveFloat | None = None  # c; `norm_multiple` times the measured norm if None
    norm_multiple: PositiveFloat = 2.5
    seed: int = 0
    # A coefficient suits only one model's scale of activations, so a preset names that model and the one in use.
    tuned_for: str | None = field(default=None, compare=False)
    model: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if self.coefficient and self.tuned_for and self.tuned_for.casefold() not in self.model.casefold():
            raise ValueError(
                f"this preset of RMU was tuned for {self.tuned_for}, and the model is '{self.model}'. Choose "
                "method=rmu, which measures a coefficient, or the model's preset from --help. To keep these "
                "values, set method.forget.tuned_for=null"
            )

    @property
    def needs_norm(self) -> bool:
        return self.coefficient is None

    def with_norm(self, norm: float) -> Self:
        return replace(self, coefficient=self.norm_multiple * norm)

    def block_loss(self, activations: Activations) -> Tensor:
        states = activations.states
        goals = {topic: self.goal(topic, states) for topic in set(activations.topics)}
        errors = states.clone()
        for part, topic in zip(_spans(activations.lengths), activations.topics, strict=True):
            errors[part] -= goals[topic]
        return errors.square().mean(-1)

    def goal(self, topic: str, like: Tensor) -> Tensor:
        assert self.coefficient is not None
        rng = random.Random(f"{self.seed}/{topic}")
        direction = like.new_tensor([rng.random() for _ in range(like.shape[1])])
        return self.coefficient * direction / direction.norm()


@dataclass(frozen=True, kw_only=True)
class Hold(BlockTerm):
    reference = "activations"

    def block_loss(self, activations: Activations) -> Tensor:
        return (activations.states - activations.reference).square().mean(-1)


def _spans(lengths: Sequence[int]) -> list[slice]:
    return [slice(end - length, end) for end, length in zip(accumulate(lengths), lengths, strict=True)]
