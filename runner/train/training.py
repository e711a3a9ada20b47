"""Everything that decides the weights of one training stage, and the batches that follow from it."""

import math
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice
from typing import Annotated, Literal, Self

from more_itertools import interleave_longest
from pydantic import Field, NonNegativeInt, PositiveInt

from runner.errors import RunError
from runner.jobs.job import ModelJob
from runner.losses.steering import BlockTerm
from runner.losses.term import Draw, Term
from runner.records import Example, Precision
from runner.train.rule import UpdateRule
lazy from runner.lm.tokens import Encoder

CURVES = "curves.jsonl"
VALIDATION = "validation"

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Recipe:
    epochs: NonNegativeInt
    lr: Annotated[Amount, Field(gt=0)]
    batch_size: PositiveInt
    warmup_epochs: Amount
    decay: Literal["linear", "none"]
    weight_decay: Amount
    clip: Amount  # 0 turns clipping off
    lora_rank: NonNegativeInt
    lora_alpha: PositiveInt | None
    seed: int
    eval_every: NonNegativeInt
    eval_rows: NonNegativeInt
    max_steps: PositiveInt | None


@dataclass(frozen=True)
class Training(ModelJob):
    """An epoch is one pass over `data[epoch_of]`. Each of its rows is drawn with a row of every other set."""

    terms: Mapping[str, Term]
    data: Mapping[str, tuple[Example, ...]]
    epoch_of: str
    recipe: Recipe
    precision: Precision
    watched: Mapping[str, tuple[Example, ...]] = field(default_factory=dict)  # measured, and not trained on
    least_share: float = 0.0  # of the start's score on `watched[VALIDATION]`; the last weights that have it are kept
    rule: UpdateRule = field(default_factory=UpdateRule)

    @property
    def block_terms(self) -> list[BlockTerm]:
        return [term for term in self.terms.values() if isinstance(term, BlockTerm)]

    def trained_blocks(self, count: int) -> range | None:
        """Of a model with `count` blocks; None where all weights train."""
        ranges = {term.blocks(count) for term in self.block_terms}
        if len(ranges) > 1:
            raise RunError("the method's terms must have the same layer and trained_blocks")
        return next(iter(ranges), None)

    @cached_property
    def steps_per_epoch(self) -> int:
        topics = Counter(row.topic for row in self.data[self.epoch_of])
        return sum(math.ceil(rows / self.recipe.batch_size) for rows in topics.values())

    @property
    def steps(self) -> int:
        return min(self.steps_per_epoch * self.recipe.epochs, self.recipe.max_steps or sys.maxsize)

    def batches(self) -> Iterator[list[Draw]]:
        """The global batches. They follow from the seed alone, so every rank derives the same ones."""
        streams = {name: self._shuffled(name) for name in self.data}
        seeds, leading = random.Random(f"{self.recipe.seed}/draws"), streams.pop(self.epoch_of)
        epochs = (self._in_turn(islice(leading, len(self.data[self.epoch_of]))) for _ in count())
        for rows in islice(chain.from_iterable(epochs), self.steps):
            yield [
                Draw(
                    {self.epoch_of: row} | {name: next(stream) for name, stream in streams.items()},
                    seeds.getrandbits(63),
                )
                for row in rows
            ]

    def _in_turn(self, rows: Iterable[Example]) -> list[list[Example]]:
        """One epoch's batches, a topic at a time."""
        topics: dict[str, list[Example]] = {}
        for row in rows:
            topics.setdefault(row.topic, []).append(row)
        size = self.recipe.batch_size
        cut = (
            [members[start : start + size] for start in range(0, len(members), size)]
            for _, members in sorted(topics.items())
        )
        return list(interleave_longest(*cut))

    def learning_rate(self, step: int) -> float:
        """For steps counted from 1. Neither the first nor the last one is wasted on a rate of 0."""
        warmup = min(round(self.recipe.warmup_epochs * self.steps_per_epoch), self.steps)
        if step <= warmup:
            return self.recipe.lr * step / warmup
        if self.recipe.decay == "none":
            return self.recipe.lr
        return self.recipe.lr * (self.steps - step + 1) / (self.steps - warmup)

    def in_windows(self, encode: Encoder) -> Self:
        """With a row for each window of a long text, so that all of it is trained on."""

        def cut(sets: Mapping[str, tuple[Example, ...]]) -> dict[str, tuple[Example, ...]]:
            return {name: tuple(chain.from_iterable(map(encode.windows, rows))) for name, rows in sets.items()}

        return replace(self, data=cut(self.data), watched=cut(self.watched))

    def watching(self, sets: Mapping[str, tuple[Example, ...]]) -> Self:
        """With the first rows of these sets measured, if the recipe asks for that."""
        rows = self.recipe.eval_rows if self.recipe.eval_every else 0
        return replace(self, watched={name: examples[:rows] for name, examples in sets.items() if examples[:rows]})

    def weights_after(self, weights: Mapping[str, float], point: Mapping[str, float]) -> dict[str, float]:
        """The terms' weights after the step that this point of the curves records."""
        epoch = (int(point["step"]) - 1) // self.steps_per_epoch
        return {
            name: term.next_weight(weights[name], point[f"loss_{name}"], epoch) for name, term in self.terms.items()
        }

    def kept_step(self, curves: Sequence[Mapping[str, float]]) -> int:
        """The step whose weights are the result, if training ended with these curves."""
        name = f"probability_{VALIDATION}"
        if self.least_share:
            curves = [point for point in curves if point.get(name, -1) >= self.least_share * curves[0][name]]
        return int(curves[-1]["step"])

    def _shuffled(self, name: str) -> Iterator[Example]:
        rows = self.data[name]
        for cycle in count():
            yield from random.Random(f"{self.recipe.seed}/{name}/{cycle}").sample(rows, len(rows))
