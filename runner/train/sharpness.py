"""Sharpness-aware steps (Foret et al., 2021), as Fan et al. (2025) use them to make NPO resist relearning."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from runner.train.rule import Step, UpdateRule, require_terms
lazy from runner.train.vector import Vector


@dataclass(frozen=True, kw_only=True)
class SharpnessAware(UpdateRule):
    """Takes the gradient of `terms` at the nearby weights where they are worst, and that of the others as usual."""

    radius: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.01
    terms: Annotated[tuple[str, ...], Field(min_length=1)] = ("forget",)

    def gradient(self, step: Step) -> Vector:
        with step.moved(self._uphill(step)):
            nearby = step.gradient(self.terms)
        return nearby + step.gradient(name for name in step.terms if name not in self.terms)

    def check(self, term_names: Collection[str]) -> None:
        require_terms(self.terms, term_names)

    def _uphill(self, step: Step) -> Vector:
        """The shift of length `radius` that raises the terms most. Where they are flat, it is zero."""
        gradient = step.gradient(self.terms)
        length = gradient.norm()
        return gradient * (self.radius / length) if length else gradient
