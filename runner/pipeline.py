"""One run, from a checked experiment to `result.json`."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runner import outcome, run_folder
from runner.cache import kept_results
from runner.experiment import Experiment
from runner.plan import Plan
from runner.ranks import launch
from runner.ranks.engine import Engine
from runner.report.formats import before_and_after
from runner.stages import Stage, stage_names
from runner.store import BUILDING, Store
from runner.tracking import Tracker, track
from runner.train.job import CURVES
lazy from runner import preflight

log = logging.getLogger(__name__)

HUGE_PAGES = ("THP_MEM_ALLOC_ENABLE", "1")  # for torch's large CPU tensors, whose page faults cost a tenth of the time


def run(experiment: Experiment, config: Mapping[str, Any], command: Mapping[str, Any], folder: Path) -> None:
    os.environ.setdefault(*HUGE_PAGES)
    store = Store.under(experiment.output_root)
    if experiment.dry_run:
        print(_dry_run(experiment, store))
        return
    if experiment.engine.node:
        launch.follow(experiment.engine, store.root / BUILDING)
        return

    with ExitStack() as stack:
        stack.enter_context(launch.leading(experiment.engine))
        plan = Plan(experiment, store)
        _prepare(plan, stack)
        folder, run_id = stack.enter_context(run_folder.claim(folder, config))
        tracker = stack.enter_context(track(experiment.wandb, experiment.name, run_id, config, folder))

        stages: dict[str, dict[str, Any]] = {}
        while True:
            for name, stage in plan.stages.items():
                if name not in stages:
                    stages[name] = _run_stage(plan, stage, experiment.engine, tracker)
            if not plan.advance():
                break
            _prepare(plan, stack)

        rows = outcome.example_rows(plan)
        metrics = outcome.metrics(plan, rows)
        result = {"metrics": metrics, "stages": stages, **command, "config": config}
        figures, notes = outcome.figures(plan), outcome.notes(plan, metrics, folder)
        logs = outcome.logs(rows, metrics, experiment.protocol)
        run_folder.write(folder, result, outcome.inputs(plan), outcome.files(plan, rows), logs, figures)
        kept_results.record(folder / run_folder.RESULT, plan.entries_used())
        tracker.log_results(metrics, rows, figures)
    print("", before_and_after(metrics), "", *notes, f"Results: {folder / run_folder.RESULT}", sep="\n")


def _prepare(plan: Plan, stack: ExitStack) -> None:
    for entry in set(plan.entries_used()):
        stack.enter_context(entry.in_use())
    if not all(stage.entry.done for stage in plan.stages.values()):
        preflight.check(plan)


def _run_stage(plan: Plan, stage: Stage, engine: Engine, tracker: Tracker) -> dict[str, Any]:
    name = stage.job.label
    with tracker.following(name, stage.entry.partial / CURVES, stage.entry.path / CURVES):
        record = plan.cached_jobs[stage.entry].ensure(lambda folder: launch.run_job(stage.job, folder, engine))
    log.info("%s: %s", name, "cached" if record["cached"] else f"{record['seconds']} s")
    return record


def _dry_run(experiment: Experiment, store: Store) -> str:
    if experiment.dry_run == "config":
        return f"The config is valid. Stages: {', '.join(stage_names(experiment)) or 'none'}"
    plan = Plan(experiment, store)
    while all(stage.entry.done for stage in plan.stages.values()) and plan.advance():
        pass
    return preflight.describe(plan)
