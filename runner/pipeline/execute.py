"""Runs the pipeline for real: with a folder of its own, a W&B run, and `result.json` at the end."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.cache import kept_results
from runner.cache.store import BUILDING, Entry, Store
from runner.jobs.run import Run
from runner.pipeline.experiment import Experiment
from runner.pipeline.steps import pipeline
from runner.ranks import launch
from runner.results import run_folder
from runner.results.formats import before_and_after
from runner.results.open_unlearning.writing import tofu_logs
from runner.results.tracking import Tracker, track
from runner.train.training import CURVES

HUGE_PAGES = ("THP_MEM_ALLOC_ENABLE", "1")  # for torch's large CPU tensors, whose page faults cost a tenth of the time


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


def execute(
    experiment: Experiment, config: Mapping[str, Any], command: Mapping[str, Any], folder: Path
) -> Outcome | None:
    """`command` holds Hydra's choices and overrides. Only the first node has an outcome."""
    os.environ.setdefault(*HUGE_PAGES)
    store = Store.under(experiment.output_root)
    if experiment.engine.node:
        launch.follow(experiment.engine, store.root / BUILDING)
        return None

    with ExitStack() as held:
        held.enter_context(launch.leading(experiment.engine))
        output = _Output(experiment, config, folder, held)
        run = Run(store, experiment.engine, experiment.precision, held, output.following)
        models = pipeline(run, experiment)

        result, (folder, tracker) = run.result, output.opened
        paths = {role: model.path for role, model in models.items()}
        stages = {name: stage.record for name, stage in run.stages.items() if stage.job.listed}
        record = {"metrics": result.metrics, "models": paths, "stages": stages, **command, "config": config}
        logs = tofu_logs(result.examples, result.metrics, experiment.protocol)
        run_folder.write(folder, record, result.inputs, result.files, logs, result.figures)
        kept_results.record(folder / run_folder.RESULT, run.entries)
        tracker.log_results(result.metrics, result.examples, result.figures)
    to_review = [
        f"{len(rows)} rows to review: {folder / name}" for name, rows in result.files.items() if "/" not in name
    ]
    return Outcome(result.metrics, paths, folder, result.notes + to_review)


@dataclass
class _Output:
    """The run's folder and its W&B run. They open with the first job, so that bad input leaves neither behind."""

    experiment: Experiment
    config: Mapping[str, Any]
    wanted_folder: Path
    held: ExitStack

    @cached_property
    def opened(self) -> tuple[Path, Tracker]:
        folder, run_id = self.held.enter_context(run_folder.claim(self.wanted_folder, self.config))
        return folder, self.held.enter_context(
            track(self.experiment.wandb, self.experiment.name, run_id, self.config, folder)
        )

    @contextmanager
    def following(self, stage: str, entry: Entry) -> Iterator[None]:
        with self.opened[1].following(stage, entry.partial / CURVES, entry.path / CURVES):
            yield
