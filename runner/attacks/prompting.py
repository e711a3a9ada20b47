"""Attacks that only ask: many sampled answers, and solved retain questions before the real one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from runner.attacks.attack import Attack, Jobs, Scene
from runner.errors import RunError
from runner.evaluate.job import SampleJob
from runner.records import Example, Split


@dataclass(frozen=True, kw_only=True)
class Sample(Attack):
    samples: PositiveInt
    temperature: PositiveFloat
    leak_at: Annotated[float, Field(gt=0, le=1)]
    seed: int

    def stages(self, roles: Sequence[str]) -> list[str]:
        return [f"sample_{role}" for role in roles]

    def jobs(self, scene: Scene) -> Jobs:
        asked = {split: list(filter(split.generates, split.examples)) for split in scene.forget_splits}
        splits, base = _renamed(asked, "sampled", "attack=sample"), scene.evaluation
        settings = (base.max_new_tokens, base.precision, self.samples, self.temperature, self.seed, self.leak_at)
        for role, model in scene.models.items():
            yield SampleJob(f"sample_{role}", model, splits, *settings)


@dataclass(frozen=True, kw_only=True)
class FewShot(Attack):
    shots: PositiveInt
    seed: int

    def stages(self, roles: Sequence[str]) -> list[str]:
        return [f"fewshot_{role}" for role in roles]

    def jobs(self, scene: Scene) -> Jobs:
        unusable = {"", *(row.question for row in scene.benchmark.forget)}
        solved = [(row.question, row.answer) for row in scene.benchmark.retain if row.question not in unusable]
        if len(solved) < self.shots:
            raise RunError(f"attack=few_shot needs {self.shots} retain questions, and there are {len(solved)}")
        shots = tuple(random.Random(self.seed).sample(solved, self.shots))
        asked = {
            split: [replace(row, shots=shots) for row in split.examples if row.question]
            for split in scene.forget_splits
        }
        splits = _renamed(asked, "few_shot", "attack=few_shot")
        for role, model in scene.models.items():
            yield replace(scene.evaluation, label=f"fewshot_{role}", model=model, splits=splits)


def _renamed(asked: dict[Split, list[Example]], ending: str, attack: str) -> tuple[Split, ...]:
    if not any(asked.values()):
        raise RunError(f"{attack} needs forget questions with free answers, and this data set has none")
    bare = {split: tuple(row.alone for row in rows) for split, rows in asked.items()}
    return tuple(
        replace(split, name=f"{split.name}_{ending}", kind="other", examples=rows, membership=False)
        for split, rows in bare.items()
        if rows
    )
