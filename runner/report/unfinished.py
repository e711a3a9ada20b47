"""The jobs that a report would otherwise leave out: those that failed, and those that never started."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob

from runner.report.results import in_job_order
from runner.run_folder import RESULT


class Unfinished(NamedTuple):
    folder: Path
    state: str
    overrides: str

    @property
    def warning(self) -> str:
        return f"warning: {self.folder} has no result"


def unfinished(places: Sequence[Path]) -> list[Unfinished]:
    jobs = {job.folder: job for place in places for sweep in place.rglob("multirun.yaml") for job in _planned(sweep)}
    for notes in (notes.resolve() for place in places for notes in place.rglob(".hydra")):
        if (notes.parent / RESULT).exists() or (_load(notes / "config.yaml") or {}).get("dry_run"):
            jobs.pop(notes.parent, None)
        else:
            overrides = " ".join(_load(notes / "overrides.yaml") or ())
            jobs[notes.parent] = Unfinished(notes.parent, "failed or still running", overrides)
    return [jobs[folder] for folder in sorted(jobs, key=in_job_order) if not (folder / RESULT).exists()]


def _planned(sweep: Path) -> Iterator[Unfinished]:
    """Hydra numbers the jobs in the order of the product of the command's choices."""
    config = _load(sweep)
    overrides = OverridesParser.create().parse_overrides(config["hydra"]["overrides"]["task"])
    numbered = config["hydra"]["sweep"]["subdir"] == "${hydra.job.num}" and not config["hydra"]["sweeper"].get("params")
    if numbered and not config.get("dry_run") and not any(isinstance(own.value(), Glob) for own in overrides):
        swept = [own for own in overrides if own.is_sweep_override()]
        choices = ([f"{own.get_key_element()}={value}" for value in own.sweep_string_iterator()] for own in swept)
        for number, chosen in enumerate(product(*choices)):
            yield Unfinished(sweep.parent.resolve() / str(number), "missing", " ".join(chosen))


def _load(file: Path) -> Any:
    return yaml.safe_load(file.read_bytes()) if file.exists() else None
