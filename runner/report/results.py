"""Finds result files, and says which of them repeat one experiment with other seeds."""

import json
import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from runner.errors import RunError
from runner.run_folder import FORMAT, RESULT

log = logging.getLogger(__name__)

Item = TypeVar("Item")

# Where and how a job ran, as opposed to what it computed.
CIRCUMSTANCES = ("engine", "wandb", "hydra", "output_root", "data_root", "dry_run")
# Runs that differ only in these repeat one experiment. RWKU's protocol repeats it over triples of people.
SEEDS = ("seed", "unlearn.seed", "retrieval.seed", "retrieval.retriever.seed", "poison.seed", "dataset.triple")


@dataclass(frozen=True)
class Run:
    path: Path
    result: Mapping[str, Any]
    settings: Mapping[str, str]  # by dotted key, without circumstances and seeds
    seeds: tuple[str | None, ...]

    @property
    def metrics(self) -> Mapping[str, float]:
        return self.result["metrics"]

    def settings_without(self, sections: Collection[str]) -> dict[str, str]:
        return {key: value for key, value in self.settings.items() if key.split(".")[0] not in sections}

    def evaluation(self, role: str) -> str | None:
        """The cache key of that role's evaluation, which stands for the model and for what it was asked."""
        stage = self.result["stages"].get(f"evaluate_{role}")
        return Path(stage["path"]).name if stage else None

    @property
    def choices(self) -> dict[str, str]:
        """Hydra's choice for each config group. Where none is recorded, the run's name stands for its method."""
        recorded = {"method": self.result["config"]["name"]} | self.result.get("choices", {})
        return {group: str(name) for group, name in recorded.items() if group.split("/")[0] not in CIRCUMSTANCES}


def read_runs(folders: Sequence[Path]) -> list[Run]:
    results = {path: _read(path) for folder in folders for path in _result_files(folder)}
    if not results:
        raise RunError(f"there is no {RESULT} under {', '.join(map(str, folders))}")
    settings = {path: dict(_flatten(result["config"])) for path, result in results.items()}
    seeds = _seed_keys(list(settings.values()))
    runs = [
        Run(
            path.parent,
            results[path],
            {key: value for key, value in own.items() if key not in seeds},
            tuple(own.get(key) for key in seeds),
        )
        for path, own in settings.items()
    ]
    return [_latest(copies) for copies in grouped(runs, lambda run: (frozenset(run.settings.items()), run.seeds))]


def unfinished(folders: Sequence[Path]) -> list[Path]:
    """The folders of jobs that started and left no result."""
    started = {note.parent.resolve() for folder in folders for note in folder.rglob(".hydra")}
    return sorted(folder for folder in started if not ((folder / RESULT).exists() or _dry(folder)))


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _result_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise RunError(f"{folder} is not a folder")
    # Padded, so that job 10 comes after job 9.
    return sorted(folder.resolve().rglob(RESULT), key=lambda path: [part.zfill(9) for part in path.parts])


def _dry(job: Path) -> bool:
    config = job / ".hydra/config.yaml"
    return config.exists() and bool(yaml.safe_load(config.read_bytes()).get("dry_run"))


def _read(path: Path) -> dict[str, Any]:
    try:
        result = json.loads(path.read_bytes(), parse_constant=_refuse)
    except ValueError as error:
        raise RunError(f"{path} is not valid JSON: {error}") from error
    if not (
        isinstance(result, dict)
        and result.get("format") == FORMAT
        and all(isinstance(result.get(key), dict) for key in ("metrics", "stages", "config"))
        and all(key in result["config"] for key in ("name", "wandb"))
    ):
        raise RunError(f"{path} is not a result of format {FORMAT}")
    return result


def _refuse(constant: str) -> None:
    raise ValueError(f"it contains {constant}")


def _flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in node.items():
        if prefix + key in CIRCUMSTANCES:
            continue
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _seed_keys(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Another seed, such as that of fine-tuning, is averaged over only if it equals `seed` in every run."""
    others = {key for own in settings for key in own if key.endswith(".seed")}
    return [*SEEDS, *(key for key in others if all(own.get(key) in (None, own.get("seed")) for own in settings))]


def _latest(copies: Sequence[Run]) -> Run:
    latest = max(copies, key=lambda run: (run.path / RESULT).stat().st_mtime_ns)
    for run in copies:
        if run.metrics != latest.metrics:
            log.warning("%s is left out: %s is newer, with the same config and other metrics", run.path, latest.path)
    return latest
