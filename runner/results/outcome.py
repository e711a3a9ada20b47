"""What a finished run gives back to Python, and prints in the terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.results import run_folder
from runner.results.formats import before_and_after


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, float]
    models: dict[str, str]  # by role: a folder, or a hub id
    folder: Path
    notes: list[str]
    verdict: dict[str, Any] | None = None  # of an audit, where the run has one

    def __str__(self) -> str:
        models = [f"The {role} model: {path}" for role, path in self.models.items()]
        results = f"Results: {self.folder / run_folder.RESULT}"
        return "\n".join(["", before_and_after(self.metrics), "", *self.notes, *models, results])
