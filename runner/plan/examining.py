"""The stages that examine the models: evaluation, attacks and probes."""

from dataclasses import replace
from pathlib import Path

from runner.attacks.attack import Scene
from runner.earlier_runs import distinct, probed_pairs
from runner.errors import RunError
from runner.evaluate.harness import HarnessJob
from runner.metrics.membership import Loss
from runner.plan.board import Board
from runner.probes.jobs import DetectJob, RespondJob, questioning
from runner.probes.probe import Evidence, Pair
from runner.probes.responses import Responses
from runner.stages import PROBED


def add_evaluations(board: Board) -> None:
    settings, splits = board.experiment.evaluate, board.benchmark.splits
    for role, model in board.models.items():
        board.add(board.evaluation(f"evaluate_{role}", model, splits))
        if f"harness_{role}" in board.names:
            harness = settings.harness.pinned(board.store.digests)
            board.add(HarnessJob(f"harness_{role}", model, harness, settings.precision))
    if "reference" in board.names:
        members = [split for split in splits if split.membership]
        if not members:
            raise RunError("evaluate.reference_model is for membership inference, which this data set does not have")
        job = board.evaluation("reference", board.models["reference"], members)
        board.add(replace(job, metrics={"mia_loss": Loss()}))


def add_attacks(board: Board) -> None:
    experiment = board.experiment
    models = {role: board.models[role] for role in experiment.roles}
    evaluation = board.evaluation("", models["target"], ())
    scene = Scene(models, board.benchmark, evaluation, experiment.finetune, experiment.precision, board.result_of)
    for attack in experiment.attack.values():
        for job in attack.jobs(scene):
            board.add(job)


def add_probes(board: Board) -> None:
    experiment, settings, precision = board.experiment, board.experiment.detect, board.experiment.evaluate.precision
    prompts, steps = settings.prompts(board.benchmark, board.data_root), settings.control_steps
    if "finetune_control" in board.names:
        recipe = replace(experiment.finetune, epochs=steps, max_steps=steps, lr=settings.control_lr, warmup_epochs=0)
        job = board.teaching("finetune_control", board.models["target"], "retain", board.benchmark.retain, recipe)
        board.train("control", job)
    texts = tuple(prompt.text for prompt in prompts)
    jobs = (RespondJob(f"respond_{role}", board.models[role], texts, settings.new_tokens, precision) for role in PROBED)
    responses = (Responses.at(board.add(job).path) for job in jobs)
    pair = Pair(Path(experiment.model.path).name, experiment.name, *responses)
    if settings.compare_with:
        board.earlier = probed_pairs(settings.compare_with, questioning(texts, settings.new_tokens))
    others = distinct(pair, board.earlier)
    for name, probe in board.probes.items():
        evidence = Evidence(prompts, pair, others if probe.compares_models else (), settings.seed)
        board.add(DetectJob(f"detect_{name}", probe, evidence))
