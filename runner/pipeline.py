"""One run, from a checked experiment to `result.json`."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from runner import run_folder
from runner.evaluate.job import EvaluateJob
from runner.experiment import Experiment
from runner.files import read_jsonl
from runner.metrics.summary import summarise
from runner.plan import Plan, Stage, make_plan, stage_names
from runner.ranks.launch import Launcher
from runner.report.tables import before_and_after
from runner.store import Store
from runner.tracking import Tracker, track
from runner.train.job import CURVES, TrainJob

log = logging.getLogger(__name__)


def run(experiment: Experiment, config: Mapping[str, Any], folder: Path) -> None:
    store = Store.under(experiment.output_root)
    launcher = Launcher(experiment.engine, store.root / "jobs")
    if experiment.dry_run:
        print(_dry_run(experiment, store))
        return
    if experiment.engine.node:
        launcher.follow()
        return

    with ExitStack() as stack:
        stack.enter_context(launcher)
        plan = make_plan(experiment, store)
        for stage in plan.stages:
            stack.enter_context(stage.entry.in_use())
        if not all(stage.entry.done for stage in plan.stages):
            from runner import preflight  # imports transformers, which a fully cached run never needs

            preflight.warn(preflight.check(plan))

        run_id = stack.enter_context(run_folder.claim(folder, config))
        tracker = stack.enter_context(track(experiment.wandb, experiment.name, run_id, config, folder))
        stages = {stage.name: _run_stage(stage, launcher, tracker) for stage in plan.stages}

        rows = _example_rows(plan)
        metrics = summarise(rows, plan.benchmark.splits, experiment.evaluate.metrics)
        curves = {stage.name: stage.entry.path / CURVES for stage in plan.stages if isinstance(stage.job, TrainJob)}
        run_folder.write(folder, config, plan.model.content, stages, metrics, rows, curves)
        tracker.log_results(metrics, rows)
    print(f"\n{before_and_after(metrics)}\n\nResults: {folder / run_folder.RESULT}")


def _run_stage(stage: Stage, launcher: Launcher, tracker: Tracker) -> dict[str, Any]:
    started = time.monotonic()
    with tracker.following(stage.name, stage.entry.partial / CURVES, stage.entry.path / CURVES):
        cached = stage.entry.ensure(partial(launcher.run, stage.job))
    seconds = 0.0 if cached else round(time.monotonic() - started, 1)
    log.info("%s: %s", stage.name, "cached" if cached else f"{seconds} s")
    return {"cached": cached, "seconds": seconds, "path": str(stage.entry.path)}


def _example_rows(plan: Plan) -> dict[str, dict[str, list[dict[str, Any]]]]:
    return {
        stage.role: {split.name: read_jsonl(stage.entry.path / f"{split.name}.jsonl") for split in stage.job.splits}
        for stage in plan.stages
        if isinstance(stage.job, EvaluateJob)
    }


def _dry_run(experiment: Experiment, store: Store) -> str:
    if experiment.dry_run == "config":
        return f"The config is valid. Stages: {', '.join(stage_names(experiment)) or 'none'}"
    from runner import preflight

    plan = make_plan(experiment, store)
    return preflight.describe(plan, preflight.check(plan))
