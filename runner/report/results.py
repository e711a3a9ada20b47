"""Finds result files, and says which of them repeat one experiment with other seeds."""

import json
import logging
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from runner.errors import RunError
from runner.report.logs import as_result
from runner.results.open_unlearning.reading import NAMES
from runner.results.run_folder import FORMAT, RESULT

log = logging.getLogger(__name__)

# Where and how a job ran, as opposed to what it computed.
CIRCUMSTANCES = ("engine", "wandb", "hydra", "output_root", "data_root", "dry_run", "export")
# Runs that differ only in these repeat one experiment. RWKU's protocol repeats it over triples of people.
SEEDS = ("seed", "unlearn.seed", "retrieval.seed", "retrieval.retriever.seed", "poison.seed", "dataset.triple")
# The starts of the settings that decide each digest in a result's `versions`. `dataset` is of the rows as they were
# loaded. Results without it have only `data`, which also covers the triggered splits and the retrieved forget set.
OF_MODEL = ("model.path", "model.revision", "model.tokenizer")
OF_DATASET: tuple[str, ...] = ("dataset.",)
OF_DATA = (*OF_DATASET, "evaluate.trigger", "evaluate.scope_test")
OF_RETRIEVED_DATA = (*OF_DATA, "retrieval.retriever.", "retrieval.forget_", "model.", "finetune.", "precision", "until")


@dataclass(frozen=True)
class Run:
    path: Path
    result: Mapping[str, Any]
    settings: Mapping[str, str]  # by dotted key, without circumstances and seeds
    seeds: tuple[str | None, ...]

    @cached_property
    def metrics(self) -> Mapping[str, float]:
        """A log's model is scored as it is, so it is stored as a target. In tables it stands among the unlearned."""
        stored = self.result["metrics"]
        if self.path.is_file():
            return {name.replace("target/", "unlearned/"): value for name, value in stored.items()}
        return stored

    @property
    def protocol(self) -> str:
        return self.settings.get("protocol", "default")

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


class _Input(NamedTuple):
    """The model or the data that a run started from."""

    run: Path
    name: str
    digest: str
    settings: frozenset[tuple[str, str]]  # those that chose it, with their seeds


def read_runs(places: Sequence[Path]) -> list[Run]:
    """Of result files and other programs' logs, under folders or named one by one."""
    files = dict.fromkeys(path for place in places for path in _files(place))
    results = dict(
        (path.parent, read_result(path)) if path.name == RESULT else (path, as_result(path)) for path in files
    )
    if not results:
        raise RunError(f"there is no {RESULT} under {', '.join(map(str, places))}")
    settings = {path: dict(_flatten(result["config"])) for path, result in results.items()}
    seeds = _seed_keys(list(settings.values()))
    inputs = [found for path, result in results.items() for found in _inputs(path, result, settings[path])]
    for changed in _changed(inputs, seeds):
        # As a setting, the digest keeps these runs apart in every table, and shows in their labels.
        settings[changed.run][f"{changed.name}.content"] = changed.digest[:8]
    runs = [
        Run(
            path,
            results[path],
            {key: value for key, value in flat.items() if key not in seeds},
            tuple(flat.get(key) for key in seeds),
        )
        for path, flat in settings.items()
    ]
    return [_latest(copies) for copies in grouped(runs, lambda run: (frozenset(run.settings.items()), run.seeds))]


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _files(place: Path) -> list[Path]:
    if place.is_file():
        return [place.resolve()]
    if not place.is_dir():
        raise RunError(f"{place} is neither a folder nor a file")
    found = [path for path in place.resolve().rglob("*.json") if path.name in (RESULT, *NAMES)]
    # The logs in a run's folder say nothing that its result does not.
    runs = {path.parent for path in found if path.name == RESULT}
    return sorted((path for path in found if path.name == RESULT or runs.isdisjoint(path.parents)), key=in_job_order)


def in_job_order(path: Path) -> list[str]:
    """Padded, so that job 10 comes after job 9."""
    return [part.zfill(9) for part in path.parts]


def read_result(path: Path) -> dict[str, Any]:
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
    others = {key for run in settings for key in run if key.endswith(".seed")}
    return [*SEEDS, *(key for key in others if all(run.get(key) in (None, run.get("seed")) for run in settings))]


def _inputs(path: Path, result: Mapping[str, Any], settings: Mapping[str, str]) -> Iterator[_Input]:
    versions = result.get("versions", {})
    if "dataset" in versions:
        data, of_data = versions["dataset"], OF_DATASET
    else:
        data, of_data = versions.get("data"), OF_RETRIEVED_DATA if "retrieve" in result["stages"] else OF_DATA
    for name, digest, starts in (("model", versions.get("model"), OF_MODEL), ("dataset", data, of_data)):
        if digest:
            yield _Input(path, name, digest, frozenset(item for item in settings.items() if item[0].startswith(starts)))


def _changed(inputs: Iterable[_Input], seeds: Collection[str]) -> Iterator[_Input]:
    """Where the same settings led to different content, as when a file was edited between two runs.

    Data that follows a seed differs too, but never between two runs that have the same seed.
    """
    for alike in grouped(inputs, lambda one: (one.name, frozenset(x for x in one.settings if x[0] not in seeds))):
        if len({(one.settings, one.digest) for one in alike}) > len({one.settings for one in alike}):
            yield from alike


def _latest(copies: Sequence[Run]) -> Run:
    if len(copies) == 1:
        return copies[0]
    latest = max(copies, key=lambda run: (run.path / RESULT).stat().st_mtime_ns)
    for run in copies:
        if run.metrics != latest.metrics:
            log.warning("%s is left out: %s is newer, with the same config and other metrics", run.path, latest.path)
    return latest
