"""Runs the pipeline for real: with a folder of its own, a W&B run, and `result.json` at the end."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from runner.cache import kept_results
from runner.cache.store import BUILDING, Entry, Store
from runner.errors import RunError
from runner.jobs.run import Run
from runner.pipeline.experiment import Experiment
from runner.pipeline.steps import pipeline
from runner.ranks import launch
from runner.results import run_folder
from runner.results.open_unlearning.writing import tofu_logs
from runner.results.outcome import Outcome
from runner.results.tracking import Tracker, track
from runner.train.training import CURVES

HUGE_PAGES = ("THP_MEM_ALLOC_ENABLE", "1")  # for torch's large CPU tensors, whose page faults cost a tenth of the time


def execute(
    experiment: Experiment, config: Mapping[str, Any], command: Mapping[str, Any], folder: Path
) -> Outcome | None:
    """`command` holds Hydra's choices and overrides. Only the first node has an outcome."""
    os.environ.setdefault(*HUGE_PAGES)
    store = Store.under(experiment.output_root)
    if experiment.engine.node:
        launch.follow(experiment.engine, store.root / BUILDING)
        return None

    if experiment.export and folder.expanduser().resolve().is_relative_to(experiment.export.expanduser().resolve()):
        raise RunError(f"cannot export to '{experiment.export}', because the run's own folder lies in it")

    @cache  # on first use, so that bad input leaves no folder and no W&B run behind
    def output() -> tuple[Path, Tracker]:
        claimed, run_id = held.enter_context(run_folder.claim(folder, config))
        return claimed, held.enter_context(track(experiment.wandb, experiment.name, run_id, config, claimed))

    def watch(stage: str, entry: Entry) -> AbstractContextManager[None]:
        return output()[1].following(stage, entry.partial / CURVES, entry.path / CURVES)

    with ExitStack() as held:
        held.enter_context(launch.leading(experiment.engine))
        run = Run(store, experiment.engine, experiment.precision, held, watch)
        models, result, (folder, tracker) = pipeline(run, experiment), run.result, output()
        stages = {name: stage.record for name, stage in run.stages.items() if stage.job.listed}
        record = {"metrics": result.metrics, "models": models, "stages": stages, **command, "config": config}
        logs = tofu_logs(result.examples, result.metrics, experiment.protocol)
        run_folder.write(folder, record, result.inputs, result.files, logs, result.figures)
        kept_results.record(folder / run_folder.RESULT, run.entries)
        tracker.log_results(result.metrics, result.examples, result.figures)
    files = [f"{len(rows)} rows: {folder / name}" for name, rows in result.files.items() if "/" not in name]
    return Outcome(result.metrics, models, folder, result.notes + files)
