"""What a loss term is given, and what it gives back.

Terms use tensor methods only. That keeps torch out of a run that finds everything in the cache.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from pydantic import FiniteFloat
lazy import torch

from runner.records import Example

# A dataclass evaluates its annotations, which would end the lazy import. An alias is not evaluated.
type Tensor = torch.Tensor
Data = Literal["forget", "retain", "train"]


@dataclass(frozen=True)
class Draw:
    """One item of a batch: a row of each data set, and a seed for this item's random choices."""

    rows: Mapping[str, Example]
    seed: int


@dataclass(frozen=True)
class Outputs:
    """The model's outputs on some answer tokens. Long batches come in parts, so that all logits never exist at once."""

    logits: Tensor  # [tokens, vocabulary]
    labels: Tensor  # [tokens]
    places: Tensor  # [tokens]: where each stands in its answer, from 0
    reference: Tensor  # the target's log-probabilities, [tokens, vocabulary], if the term asks for them

    @cached_property
    def log_probs(self) -> Tensor:
        return self.logits.log_softmax(-1)

    @cached_property
    def token_nll(self) -> Tensor:
        return -self.log_probs.gather(1, self.labels[:, None])[:, 0]


@dataclass(frozen=True)
class Answers:
    """Whole answers, in the order in which `Term.examples` gives them: [examples] each."""

    nll: Tensor  # summed over the answer's tokens
    lengths: Tensor
    reference: Tensor  # the target's `nll`, if the term asks for it


@dataclass(frozen=True, kw_only=True)
class Term:
    """A loss per answer token. The loop sums it, and divides by `count` of the whole global batch."""

    data: Data
    weight: FiniteFloat = 1.0

    # "nll" is computed once before training; "log_probs" keeps the target model in memory.
    reference: ClassVar[Literal["nll", "log_probs", "activations"] | None] = None

    def examples(self, draw: Draw) -> tuple[Example, ...]:
        return (draw.rows[self.data],)

    def loss(self, outputs: Outputs) -> Tensor:
        """One value per token."""
        raise NotImplementedError

    def count(self, draws: int, lengths: Sequence[int]) -> int:
        return sum(lengths)

    def next_weight(self, weight: float, value: float, epoch: int) -> float:
        """The weight after a step in which the term had this value. Epochs count from 0."""
        return weight


@dataclass(frozen=True, kw_only=True)
class AnswerTerm(Term):
    """A loss per draw, from the likelihoods of whole answers."""

    def loss(self, outputs: Outputs) -> Tensor:
        return outputs.token_nll

    def answer_loss(self, answers: Answers) -> Tensor:
        """One value per draw."""
        raise NotImplementedError

    def count(self, draws: int, lengths: Sequence[int]) -> int:
        return draws
