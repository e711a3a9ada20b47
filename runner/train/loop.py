"""The training loop, for fine-tuning and for every unlearning method."""

import json
import math
from itertools import islice
from pathlib import Path
from statistics import fmean

import torch

from runner.errors import RunError
from runner.files import write_jsonl
from runner.lm.load import load_encoder, save_tokenizer
from runner.lm.tokens import Encoder
from runner.losses.term import Draw
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.store import RESUME
from runner.train.job import CURVES, TrainJob
from runner.train.learner import Learner
from runner.train.objective import Objective
from runner.train.resume import Snapshots


def train(job: TrainJob, folder: Path, group: Group, engine: Engine) -> None:
    encode = load_encoder(job.start)
    learner = Learner(job, group, engine)
    objective = Objective(job, learner, encode, group, engine.micro_batch)
    before = learner.checksums()

    snapshots = Snapshots(folder / RESUME, learner.backend, group, engine)
    curves = snapshots.restore() or [{"step": 0, **_watch(job, 0, objective, encode)}]
    done = len(curves) - 1
    if group.leader:
        write_jsonl(folder / CURVES, curves)

    with group.progress(job.label, job.steps, "step", initial=done) as progress:
        for step, batch in islice(enumerate(job.batches(), start=1), done, None):
            curves.append(_step(job, step, batch, learner, objective, group) | _watch(job, step, objective, encode))
            if group.leader:
                with (folder / CURVES).open("a") as file:
                    print(json.dumps(curves[-1]), file=file)
            progress.set_postfix(loss=curves[-1]["loss"], refresh=False)
            progress.update()
            if step < job.steps:
                snapshots.save_if_due(curves)

    # Weight decay alone would hide a gradient that was always zero.
    if not any(point["grad_norm"] for point in curves[1:]):
        raise RunError(f"{job.label} changed no weight: the gradient was zero at every step")
    if learner.checksums() == before:
        raise RunError(f"{job.label} changed no weight: a learning rate of {job.recipe.lr:g} is too small")
    learner.save(folder)
    if group.leader:
        save_tokenizer(job.start, folder)


def _step(
    job: TrainJob, step: int, batch: list[Draw], learner: Learner, objective: Objective, group: Group
) -> dict[str, float]:
    rate = job.learning_rate(step)
    shares = torch.zeros(len(job.terms), device=group.device)
    norm = learner.backend.step(objective.losses(batch, shares), rate)
    values = dict(zip(job.terms, group.sum(shares).tolist(), strict=True))
    point = {f"loss_{name}": value for name, value in values.items()}
    point |= {"loss": sum(term.weight * values[name] for name, term in job.terms.items()), "grad_norm": norm}
    for name, value in point.items():
        if not math.isfinite(value):
            raise RunError(f"{job.label} diverged: non-finite {name} at step {step}; try a lower learning rate")
    return {"step": step, "lr": rate, **point}


def _watch(job: TrainJob, step: int, objective: Objective, encode: Encoder) -> dict[str, float]:
    """Answer probability on the first rows of each training set, every `eval_every` steps and at the end."""
    every = job.recipe.eval_every
    if not every or (step % every and step < job.steps):
        return {}
    point = {}
    for name, examples in job.data.items():
        rows = [encode(example) for example in examples[: job.recipe.eval_rows]]
        losses = zip(objective.nll(rows), rows, strict=True)
        point[f"probability_{name}"] = fmean(math.exp(-nll / len(row.answer)) for nll, row in losses)
    return point
