"""One training step on one global batch: runs the update rule, and updates the weights."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from runner.errors import RunError
from runner.losses.term import Draw
from runner.ranks.group import Group
from runner.train.backend import Backend
from runner.train.objective import Objective
from runner.train.rule import UpdateRule, require_terms
from runner.train.vector import Vector


class BatchStep:
    """The `Step` that update rules are given."""

    def __init__(
        self,
        batch: Sequence[Draw],
        term_weights: Mapping[str, float],
        objective: Objective,
        backend: Backend,
        group: Group,
    ) -> None:
        self._batch, self._term_weights = batch, term_weights
        self._objective, self._backend, self._group = objective, backend, group
        self._shares: dict[str, Tensor] = {}  # this rank's share of each term's value, at the step's starting weights
        self._is_moved = False
        self.terms = tuple(term_weights)

    def take(self, rule: UpdateRule, learning_rate: float, clip: float) -> float:
        """Updates the weights. Returns the gradient's norm before clipping."""
        if type(rule).gradient is UpdateRule.gradient:
            # The engine then works on its own buffers, which saves a copy of the gradient.
            return self._backend.step(*self._passes(self.terms), learning_rate)
        gradient = rule.gradient(self)
        if not isinstance(gradient, Vector):
            raise RunError(f"{type(rule).__name__}.gradient must return a gradient, not {type(gradient).__name__}")
        self._measure_other_terms()
        norm = gradient.norm()
        self._backend.step_along((gradient * (clip / norm) if 0 < clip < norm else gradient).shards, learning_rate)
        return norm

    def values(self) -> dict[str, float]:
        """After `take`: each term's value over the global batch, at the weights from which the step started."""
        totals = self._group.sum(torch.stack([self._shares[name] for name in self.terms]))
        return dict(zip(self.terms, totals.tolist(), strict=True))

    def gradient(self, terms: str | Iterable[str]) -> Vector:
        # Each name counts once. They are sorted because the order of a set differs from rank to rank.
        wanted = [terms] if isinstance(terms, str) else sorted(set(terms))
        require_terms(wanted, self.terms)
        if not wanted:
            return Vector([torch.zeros_like(shard) for shard in self._backend.weight_shards], self._group)
        return Vector(self._backend.gradient(*self._passes(wanted)), self._group)

    @contextmanager
    def moved(self, shift: Vector) -> Iterator[None]:
        # Subtracting the shift again would leave rounding errors, so the weights come back from a copy.
        weights = [shard.detach() for shard in self._backend.weight_shards]
        saved = [shard.clone() for shard in weights]
        torch._foreach_add_(weights, list(shift.shards))
        self._backend.publish_weights()
        was_moved, self._is_moved = self._is_moved, True
        yield  # no `finally`: an error ends the training, and a rank that has failed must not wait for the others
        self._is_moved = was_moved
        torch._foreach_copy_(weights, saved)
        self._backend.publish_weights()

    def _passes(self, terms: Sequence[str]) -> tuple[Iterator[Tensor], int]:
        """The losses of this rank's micro-batches, computed as they are read, and how many passes that takes."""
        term_weights = {name: self._term_weights[name] for name in terms}
        shares = torch.zeros(len(term_weights), device=self._group.device)
        if not self._is_moved:
            self._shares |= zip(term_weights, shares, strict=True)  # views, which fill as the passes run
        return self._objective.losses(self._batch, term_weights, shares), self._objective.passes(self._batch, terms)

    @torch.no_grad()
    def _measure_other_terms(self) -> None:
        """The curves need every term's value, even where the rule took no gradient of it at the starting weights."""
        if missing := [name for name in self.terms if name not in self._shares]:
            losses, _ = self._passes(missing)
            list(losses)
