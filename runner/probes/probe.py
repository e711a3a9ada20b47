"""What a probe is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PositiveFloat, PositiveInt
lazy import matplotlib.figure

from runner.probes.prompts import Prompt
from runner.probes.responses import Responses
from runner.records import Checkpoint
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

# A dataclass evaluates its annotations, which would end the lazy import. An alias is not evaluated.
type Figure = matplotlib.figure.Figure


@dataclass(frozen=True)
class Pair:
    """The responses of one model before and after unlearning."""

    model: str
    method: str
    original: Responses
    unlearned: Responses
    control: Responses  # of an ordinary fine-tune of the original


@dataclass(frozen=True)
class Evidence:
    """All that a probe may read."""

    prompts: tuple[Prompt, ...]
    pair: Pair
    others: tuple[Pair, ...]  # from earlier runs
    seed: int

    def rows(self, part: str, *splits: str) -> list[int]:
        return [row for row, prompt in enumerate(self.prompts) if prompt.part == part and prompt.split in splits]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The training settings of a probe that trains a network."""

    lr: PositiveFloat
    epochs: PositiveInt
    batch_size: PositiveInt


@dataclass
class Findings:
    metrics: dict[str, float] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Probe:
    compares_models: ClassVar[bool] = False  # whether it reads `Evidence.others`

    def prepared(self, memo: Path) -> Self:
        """Fixes the version of any model that the probe itself loads, so that it enters the cache key."""
        return self

    def check(self, models: Sequence[Checkpoint]) -> None:
        """Called before any weights load, to refuse models that cannot be compared."""

    def run(self, evidence: Evidence, group: Group, engine: Engine) -> Findings:
        """Called on every rank. Only rank 0's findings are kept."""
        return self.examine(evidence, group) if group.leader else Findings()

    def examine(self, evidence: Evidence, group: Group) -> Findings:
        raise NotImplementedError
