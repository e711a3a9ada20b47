"""What a run has found so far. Jobs add to it, and it ends as the run's folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.records import Split

Rows = list[dict[str, Any]]


@dataclass
class Result:
    metrics: dict[str, float] = field(default_factory=dict)
    files: dict[str, Rows] = field(default_factory=dict)  # JSON Lines, by their paths in the run's folder
    figures: dict[str, Path] = field(default_factory=dict)  # likewise
    notes: list[str] = field(default_factory=list)  # for the terminal
    inputs: dict[str, str] = field(default_factory=dict)  # what identifies the model and the data, for reports
    # Per-example rows, by role and then by split. Their means, and comparisons between roles, become metrics.
    examples: dict[str, dict[str, Rows]] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    scores: list[str] = field(default_factory=list)  # the columns of those rows that are averaged
    reference: dict[str, Rows] = field(default_factory=dict)  # by split: the reference model's, for mia_reference

    def add_examples(self, role: str, rows: dict[str, Rows], splits: tuple[Split, ...], scores: list[str]) -> None:
        self.examples.setdefault(role, {}).update(rows)
        for split in splits:
            self.splits.setdefault(split.name, split)  # the first is whole; an attack may ask only a part of it
        self.scores += [name for name in scores if name not in self.scores]
