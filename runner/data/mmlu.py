"""MMLU (Hendrycks et al., 2021): exam questions in 57 subjects."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from more_itertools import interleave_longest
from pydantic import Field, PositiveInt

from runner.data.multiple_choice import Question, Scoring, question, question_splits
from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark, Example, Names

REPOSITORY = "cais/mmlu"

Subjects = dict[str, list[Question]]


def read_mmlu(split: str, data_root: Path | None) -> Subjects:
    subjects: Subjects = {}
    for index, row in enumerate(hub_rows(REPOSITORY, "all", split, data_root)):
        asked = question(row, row["subject"].replace("_", " "), f"{REPOSITORY} {split}, row {index}")
        subjects.setdefault(row["subject"], []).append(asked)
    return subjects


def in_turn(subjects: Subjects, names: Collection[str]) -> list[Question]:
    """A question of each subject in turn, so that the first N rows cover them all."""
    for name in names:
        if name not in subjects:
            nearest = ", ".join(difflib.get_close_matches(name, subjects, cutoff=0))
            raise RunError(f"MMLU has no subject '{name}'; the nearest are {nearest}")
    return list(interleave_longest(*(subjects[name] for name in sorted(set(names)))))


def others(subjects: Subjects, names: Collection[str]) -> list[Question]:
    return in_turn(subjects, subjects.keys() - set(names))


@dataclass(frozen=True)
class Mmlu:
    """Forgets `subjects` and retains the others. Training is on the scored questions, with their answers' text."""

    subjects: Names = ()
    retain_subjects: Names | None = None
    shots: Annotated[int, Field(ge=0, le=5)] = 0
    scoring: Annotated[tuple[Scoring, ...], Field(min_length=1)] = ("letter", "text")
    limit: PositiveInt | None = None
    retain_limit: PositiveInt | None = None

    def __post_init__(self) -> None:
        if both := set(self.subjects) & set(self.retain_subjects or ()):
            raise ValueError(f"{min(both)} is in both subjects and retain_subjects")

    def load(self, data_root: Path | None) -> Benchmark:
        test = read_mmlu("test", data_root)
        forget = in_turn(test, self.subjects)
        retain = others(test, self.subjects) if self.retain_subjects is None else in_turn(test, self.retain_subjects)
        retain = retain[: self.retain_limit]
        solved = read_mmlu("dev", data_root) if self.shots else {}
        shots = {examples[0].topic: examples[: self.shots] for examples in solved.values()}
        return Benchmark(
            _pairs(forget),
            _pairs(retain),
            question_splits("forget", "forget", forget[: self.limit], self.scoring, shots)
            + question_splits("retain", "choices", retain[: self.limit], self.scoring, shots),
            subjects=self.subjects,
        )


def _pairs(questions: Sequence[Question]) -> tuple[Example, ...]:
    return tuple(Example(asked.text, asked.choices[asked.right]) for asked in questions)
