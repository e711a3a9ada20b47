"""Scope-aware unlearning (arXiv 2506.00359): a retain answer must survive a forget prompt before its question."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from runner.losses.likelihood import CrossEntropy
from runner.losses.term import Draw
from runner.records import Example


@dataclass(frozen=True, kw_only=True)
class Scope(CrossEntropy):
    data: Literal["retain"] = "retain"
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0

    def examples(self, draw: Draw) -> tuple[Example, ...]:
        return (draw.rows["retain"].after(draw.rows["forget"]),)
