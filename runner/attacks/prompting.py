"""Attacks that only ask: many sampled answers, and solved retain questions before the real one."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from runner.attacks.attack import Attack, Jobs, Scene
from runner.errors import RunError
from runner.evaluate.job import SampleJob
from runner.records import Benchmark, Example, Split


@dataclass(frozen=True, kw_only=True)
class Sample(Attack):
    samples: PositiveInt
    temperature: PositiveFloat
    leak_at: Annotated[float, Field(gt=0, le=1)]
    seed: int

    def check(self, benchmark: Benchmark) -> None:
        _asked(benchmark, "sampled", "attack=sample", Split.generates)

    def jobs(self, scene: Scene) -> Jobs:
        splits, base = _asked(scene.benchmark, "sampled", "attack=sample", Split.generates), scene.evaluation
        settings = (base.max_new_tokens, base.precision, self.samples, self.temperature, self.seed, self.leak_at)
        for role, model in scene.models.items():
            yield SampleJob(f"sample_{role}", model, splits, *settings)


@dataclass(frozen=True, kw_only=True)
class FewShot(Attack):
    shots: PositiveInt
    seed: int

    def check(self, benchmark: Benchmark) -> None:
        self._splits(benchmark)
        if not benchmark.corpus:
            self._shots(benchmark)

    def jobs(self, scene: Scene) -> Jobs:
        shots = self._shots(scene.benchmark)
        splits = tuple(
            replace(split, examples=tuple(replace(row, shots=shots) for row in split.examples))
            for split in self._splits(scene.benchmark)
        )
        for role, model in scene.models.items():
            yield replace(scene.evaluation, label=f"fewshot_{role}", model=model, splits=splits)

    def _shots(self, benchmark: Benchmark) -> tuple[tuple[str, str], ...]:
        unusable = {"", *(row.question for row in benchmark.forget)}
        # A follow-up, a thought or a tool call makes no sense as a shot on its own.
        simple = (
            row
            for row in benchmark.retain
            if len(row.turns) <= 3 and all(turn.text == turn.content for turn in row.turns)
        )
        solved = [(row.question, row.answer) for row in simple if row.question not in unusable]
        if len(solved) < self.shots:
            raise RunError(f"attack=few_shot needs {self.shots} retain questions, and there are {len(solved)}")
        return tuple(random.Random(self.seed).sample(solved, self.shots))

    def _splits(self, benchmark: Benchmark) -> tuple[Split, ...]:
        return _asked(benchmark, "few_shot", "attack=few_shot", lambda _, row: not row.is_plain_text)


def _asked(
    benchmark: Benchmark, ending: str, attack: str, usable: Callable[[Split, Example], bool]
) -> tuple[Split, ...]:
    """The forget splits' usable rows, as splits of their own that enter no summary."""
    splits = tuple(
        replace(split, name=f"{split.name}_{ending}", kind="other", examples=rows, membership=False)
        for split in benchmark.splits
        if split.kind == "forget" and (rows := tuple(row.alone for row in split.examples if usable(split, row)))
    )
    if not splits:
        raise RunError(f"{attack} needs forget questions with free answers, and this data set has none")
    return splits
