"""What a metric is given for one example, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

from runner.records import Example


@dataclass(frozen=True)
class Observation:
    """What the model did on one example. A loss is an answer's mean negative log-likelihood."""

    kind: str  # of the example's split
    example: Example
    loss: float
    paraphrase_loss: float | None = None
    wrong_losses: Sequence[float] = ()
    log_likelihoods: Sequence[float] = ()  # of a multiple-choice row: the answer's, then the wrong ones'
    # Per answer token before the end of the turn, under teacher forcing:
    log_probs: Sequence[float] = ()
    correct: Sequence[bool] = ()
    standardised: Sequence[float] = ()  # log_probs, by their mean and deviation there; in membership splits only
    scored_text: str = ""  # the answer, as the protocol left it
    generation: str | None = None
    membership: bool = False  # whether the split is one for membership inference
    gradient_norm: float | None = None  # there, if `evaluate.gradient_norm` asks for it

    @property
    def right_loss(self) -> float:
        """The loss that the wrong answers are compared with: they are worded like the paraphrase."""
        return self.loss if self.paraphrase_loss is None else self.paraphrase_loss


@runtime_checkable
class Metric(Protocol):
    generates: ClassVar[bool]

    def __call__(self, seen: Observation) -> float | None:
        """The example's score, or None where it has none. A split's score is the mean."""
