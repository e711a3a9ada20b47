"""The jobs that a report would otherwise leave out: those that failed, and those that never started."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob

from runner.report.results import in_job_order, read_result
from runner.results.run_folder import RESULT


class Unfinished(NamedTuple):
    folder: Path
    state: str
    overrides: str

    @property
    def warning(self) -> str:
        return f"warning: {self.folder} has no result"


def unfinished(places: Sequence[Path]) -> list[Unfinished]:
    planned = (job for place in places for sweep in place.rglob("multirun.yaml") for job in _planned(sweep))
    jobs = {job.folder: job for job in planned if not (job.folder / RESULT).exists()}
    for notes in (notes.resolve() for place in places for notes in place.rglob(".hydra")):
        folder, overrides = notes.parent, _load(notes / "overrides.yaml") or []
        jobs.pop(folder, None)
        if not (_finished(folder, overrides) or (_load(notes / "config.yaml") or {}).get("dry_run")):
            jobs[folder] = Unfinished(folder, "failed or still running", " ".join(overrides))
    return [jobs[folder] for folder in sorted(jobs, key=in_job_order)]


def _finished(folder: Path, overrides: list[str]) -> bool:
    """A result can be that of an earlier command in the same folder."""
    return (folder / RESULT).exists() and read_result(folder / RESULT).get("overrides", overrides) == overrides


def _planned(sweep: Path) -> Iterator[Unfinished]:
    """Hydra numbers the jobs in the order of the product of the command's choices."""
    config = _load(sweep)
    overrides = OverridesParser.create().parse_overrides(config["hydra"]["overrides"]["task"])
    numbered = config["hydra"]["sweep"]["subdir"] == "${hydra.job.num}" and not config["hydra"]["sweeper"].get("params")
    if numbered and not config.get("dry_run") and not any(isinstance(override.value(), Glob) for override in overrides):
        swept = [override for override in overrides if override.is_sweep_override()]
        choices = (
            [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
            for override in swept
        )
        for number, chosen in enumerate(product(*choices)):
            yield Unfinished(sweep.parent.resolve() / str(number), "missing", " ".join(chosen))


def _load(file: Path) -> Any:
    return yaml.safe_load(file.read_bytes()) if file.exists() else None
