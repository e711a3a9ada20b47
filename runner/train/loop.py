"""The training loop, for fine-tuning and for every unlearning method."""

import json
import math
import shutil
from collections.abc import Mapping
from functools import reduce
from itertools import islice
from pathlib import Path

from runner.cache.store import RESUME
from runner.core.files import write_jsonl
from runner.errors import RunError
from runner.lm.load import load_encoder
from runner.lm.saving import copy_side_files
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.train.learner import Learner
from runner.train.objective import Objective
from runner.train.resume import Snapshots
from runner.train.step import BatchStep
from runner.train.training import CURVES, Training


def train(job: Training, folder: Path, group: Group, engine: Engine) -> None:
    job.rule.check(job.terms.keys())
    encode = load_encoder(job.start)
    job = job.in_windows(encode)
    learner = Learner(job, group, engine)
    objective = Objective(job, learner, encode, group, engine)
    before = learner.checksums()
    kept = folder / RESUME / "kept"  # the latest weights that still had `least_share` of the validation score

    def record(point: dict[str, float]) -> None:
        curves.append(point | _watch(job, len(curves), objective))
        if job.least_share and job.kept_step(curves) == point["step"]:
            learner.save(kept)
        if group.leader:
            with (folder / CURVES).open("a") as file:
                print(json.dumps(curves[-1]), file=file)

    snapshots = Snapshots(folder / RESUME, learner.backend, group, engine)
    curves = snapshots.restore()
    if group.leader:
        write_jsonl(folder / CURVES, curves)
    if not curves:
        record({"step": 0})
    # A term's weight can change from step to step, so a resumed run replays those changes from its curves.
    weights = reduce(job.weights_after, curves[1:], {name: term.weight for name, term in job.terms.items()})

    with group.progress(job.label, job.steps, "step", initial=len(curves) - 1) as progress:
        for step, batch in islice(enumerate(job.batches(), start=1), len(curves) - 1, None):
            record(_update(job, step, weights, BatchStep(batch, weights, objective, learner.backend, group)))
            weights = job.weights_after(weights, curves[-1])
            progress.set_postfix(loss=curves[-1]["loss"], refresh=False)
            progress.update()
            if step < job.steps:
                snapshots.save_if_due(curves)

    # Weight decay alone would hide a gradient that was always zero.
    if not any(point["grad_norm"] for point in curves[1:]):
        raise RunError(f"{job.label} changed no weight: the gradient was zero at every step")
    if learner.checksums() == before:
        raise RunError(f"{job.label} changed no weight: a learning rate of {job.recipe.lr:g} is too small")
    if not job.least_share:
        learner.save(folder)
    elif group.leader:
        shutil.copytree(kept, folder, dirs_exist_ok=True)  # not moved: a resumed run must find them where they were
    if group.leader:
        copy_side_files(job.start, folder)


def _update(job: Training, step: int, weights: Mapping[str, float], batch_step: BatchStep) -> dict[str, float]:
    """Takes the step, and returns its point of the curves."""
    rate = job.learning_rate(step)
    norm = batch_step.take(job.rule, rate, job.recipe.clip)
    values = batch_step.values()
    point = {f"loss_{name}": value for name, value in values.items()}
    point |= {f"weight_{name}": weights[name] for name, term in job.terms.items() if weights[name] != term.weight}
    point |= {"loss": sum(weights[name] * value for name, value in values.items()), "grad_norm": norm}
    for name, value in point.items():
        if not math.isfinite(value):
            raise RunError(f"{job.label} diverged: non-finite {name} at step {step}; try a lower learning rate")
    return {"step": step, "lr": rate, **point}


def _watch(job: Training, step: int, objective: Objective) -> dict[str, float]:
    """Answer probability on each watched set, every `eval_every` steps and at the end."""
    if not job.watched or (step % (job.recipe.eval_every or job.steps_per_epoch) and step < job.steps):
        return {}
    return {f"probability_{name}": objective.probability(rows) for name, rows in job.watched.items()}
