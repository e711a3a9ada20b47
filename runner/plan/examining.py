"""The stages that examine the models: evaluation, attacks and probes."""

from collections.abc import Callable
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
from runner.records import Benchmark, Checkpoint, Example
from runner.stages import PROBED, Job
from runner.train.job import TrainJob


def check_examinations(board: Board) -> None:
    """Before any stage runs, though their jobs may have to wait for one."""
    if "reference" in board.names and not any(split.membership for split in board.benchmark.splits):
        raise RunError("evaluate.reference_model is for membership inference, which this data set does not have")
    benchmark, models = board.benchmark, dict.fromkeys(board.experiment.roles, board.model)
    if board.experiment.attack and benchmark.corpus and "retrieve" in board.names:
        # The sets are not known yet. Real rows cannot stand in for them, because they may be queries too.
        unknown = tuple(Example(f"(row {row})", f"(row {row})") for row in range(len(benchmark.corpus.rows)))
        benchmark = replace(benchmark, forget=unknown[:1], retain=unknown[1:])
    _attack_jobs(board, benchmark, models, lambda _: board.model)


def add_evaluations(board: Board) -> None:
    splits = board.benchmark.splits
    for role, model in board.models.items():
        board.add(board.evaluation(f"evaluate_{role}", model, splits))
        if board.harness:
            board.add(HarnessJob(f"harness_{role}", model, board.harness, board.experiment.evaluate.precision))
    if "reference" in board.names:
        job = board.evaluation("reference", board.models["reference"], [own for own in splits if own.membership])
        board.add(replace(job, metrics={"mia_loss": Loss()}))


def add_attacks(board: Board) -> None:
    models = {role: board.models[role] for role in board.experiment.roles}
    for job in _attack_jobs(board, board.benchmark, models, board.result_of):
        board.add(job)


def _attack_jobs(
    board: Board, benchmark: Benchmark, models: dict[str, Checkpoint], result_of: Callable[[TrainJob], Checkpoint]
) -> list[Job]:
    experiment, evaluation = board.experiment, board.evaluation("", models["target"], ())
    scene = Scene(models, benchmark, evaluation, experiment.finetune, experiment.precision, result_of)
    return [job for attack in experiment.attack.values() for job in attack.jobs(scene)]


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
