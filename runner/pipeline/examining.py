"""The steps that examine the models: evaluation, attacks and probes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from runner.attacks.attack import Scene
from runner.errors import RunError
from runner.evaluate.evaluation import Evaluation
from runner.evaluate.harness import HarnessJob
from runner.evaluate.scoring import ReferenceJob
from runner.jobs.run import Run
from runner.pipeline.earlier_runs import distinct, probed_pairs
from runner.pipeline.experiment import Experiment
from runner.probes.jobs import PROBED, DetectJob, RespondJob, questioning
from runner.probes.probe import Evidence, Pair
from runner.probes.responses import Responses
from runner.records import Benchmark, Checkpoint
from runner.train.job import finetune_job

Models = Mapping[str, Checkpoint]  # by role

COMPARED = ("target", "retained", "unlearned")


def evaluate(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    evaluation, settings = _evaluation(experiment, models, benchmark), experiment.evaluate
    for role, model in _compared(models).items():
        replace(evaluation, label=f"evaluate_{role}", model=model).add(run)
    if "reference" in models:
        members = tuple(split for split in benchmark.splits if split.membership)
        run.add(ReferenceJob("reference", models["reference"], members, None, settings.precision))
    if settings.harness.tasks:
        harness = settings.harness.pinned(run.store.digests)
        for role, model in _compared(models).items():
            run.add(HarnessJob(f"harness_{role}", model, harness, settings.precision))


def attack(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    scene = Scene(_compared(models), benchmark, _evaluation(experiment, models, benchmark), experiment.finetune, run)
    for attack in experiment.attack.values():
        for job in attack.jobs(scene):
            scene.add(job)


def probe(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    settings, precision = experiment.detect, experiment.evaluate.precision
    prompts = settings.prompts(benchmark, experiment.data_folder)
    texts = tuple(prompt.text for prompt in prompts)
    if "control" not in models:
        models = {**models, "control": _ordinary_finetune(run, experiment, models["target"], benchmark)}
    jobs = (RespondJob(f"respond_{role}", models[role], texts, settings.new_tokens, precision) for role in PROBED)
    pair = Pair(
        Path(experiment.model.path).name, experiment.name, *(Responses.at(run.add(job).entry.path) for job in jobs)
    )
    earlier = (
        probed_pairs(settings.compare_with, questioning(texts, settings.new_tokens)) if settings.compare_with else []
    )
    others = distinct(pair, earlier)
    for name, probe in experiment.probe.items():
        evidence = Evidence(prompts, pair, others if probe.compares_models else (), settings.seed)
        run.add(DetectJob(f"detect_{name}", probe.prepared(run.store.digests), evidence))


def _ordinary_finetune(run: Run, experiment: Experiment, target: Checkpoint, benchmark: Benchmark) -> Checkpoint:
    """The probes' control: it shows whether they notice unlearning, or just any change."""
    if not benchmark.retain:
        raise RunError(
            "the probes' control is fine-tuned on the retain set, which is empty: give one, or detect.control_model"
        )
    steps = experiment.detect.control_steps
    recipe = replace(
        experiment.finetune, epochs=steps, max_steps=steps, lr=experiment.detect.control_lr, warmup_epochs=0
    )
    return run.add(finetune_job("finetune_control", target, "retain", benchmark.retain, recipe, run.precision)).model


def _compared(models: Models) -> dict[str, Checkpoint]:
    return {role: models[role] for role in COMPARED if role in models}


def _evaluation(experiment: Experiment, models: Models, benchmark: Benchmark) -> Evaluation:
    """The target's. The others differ from it in their label and model."""
    settings = experiment.evaluate
    return Evaluation(
        "evaluate_target",
        models["target"],
        benchmark.splits,
        settings.max_new_tokens,
        settings.precision,
        settings.all_metrics,
    )
