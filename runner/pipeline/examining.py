"""The steps that examine the models: evaluation, attacks and probes."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from runner.attacks.attack import Scene
from runner.errors import RunError
from runner.evaluate.harness import HarnessJob
from runner.evaluate.scoring import ReferenceJob
from runner.jobs.run import Run
from runner.pipeline.earlier_runs import distinct, probed_pairs
from runner.pipeline.experiment import Experiment
from runner.pipeline.models import Models
from runner.probes.jobs import PROBED, DetectJob, RespondJob, questioning
from runner.probes.probe import Evidence, Pair
from runner.probes.responses import Responses
from runner.records import Benchmark, Checkpoint
from runner.train.job import finetune_job


def check_examinations(run: Run, experiment: Experiment, benchmark: Benchmark) -> None:
    """Checks their settings early, so that a mistake does not cost a training run."""
    settings = experiment.evaluate
    if settings.reference_model and not any(split.membership for split in benchmark.splits):
        raise RunError("evaluate.reference_model is for membership inference, which this data set does not have")
    for attack in experiment.attack.values():
        attack.check(benchmark)
    if settings.harness.tasks and experiment.includes("evaluate"):
        run.checks.append(settings.harness.pinned(run.store.digests).manager)
    if experiment.includes("detect"):
        probed = [run.given[role] for role in PROBED if role in run.given]
        run.checks += [partial(probe.check, probed) for probe in experiment.probe.values()]


def evaluate(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    settings = experiment.evaluate
    for role, model in models.items():
        settings.of(role, model, benchmark.splits).add(run)
        if settings.harness.tasks:
            run.add(
                HarnessJob(f"harness_{role}", model, settings.harness.pinned(run.store.digests), settings.precision)
            )
    if reference := run.given.get("reference"):
        members = tuple(split for split in benchmark.splits if split.membership)
        run.add(ReferenceJob("reference", reference, members, None, settings.precision))


def attack(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    evaluation = experiment.evaluate.of("target", models["target"], benchmark.splits)
    scene = Scene(models, benchmark, evaluation, experiment.finetune, run)
    for attack in experiment.attack.values():
        for job in attack.jobs(scene):
            scene.add(job)


def probe(run: Run, experiment: Experiment, models: Models, benchmark: Benchmark) -> None:
    settings, precision = experiment.detect, experiment.evaluate.precision
    prompts = settings.prompts(benchmark, experiment.data_folder)
    texts = tuple(prompt.text for prompt in prompts)
    models = {**models, "control": run.given.get("control") or _control(run, experiment, models["target"], benchmark)}
    jobs = (RespondJob(f"respond_{role}", models[role], texts, settings.new_tokens, precision) for role in PROBED)
    responses = (Responses.at(run.add(job).entry.path) for job in jobs)
    pair = Pair(Path(experiment.model.path).name, experiment.name, *responses)
    asked = questioning(texts, settings.new_tokens)
    others = distinct(pair, probed_pairs(settings.compare_with, asked) if settings.compare_with else [])
    for name, probe in experiment.probe.items():
        evidence = Evidence(prompts, pair, others if probe.compares_models else (), settings.seed)
        run.add(DetectJob(f"detect_{name}", probe.prepared(run.store.digests), evidence))


def _control(run: Run, experiment: Experiment, target: Checkpoint, benchmark: Benchmark) -> Checkpoint:
    """An ordinary fine-tune, which shows whether a probe notices unlearning or just any change."""
    if not benchmark.retain:
        raise RunError("the probes' control learns the retain set, which is empty: give one, or detect.control_model")
    steps, rate = experiment.detect.control_steps, experiment.detect.control_lr
    recipe = replace(experiment.finetune, epochs=steps, max_steps=steps, lr=rate, warmup_epochs=0)
    return run.add(finetune_job("finetune_control", target, "retain", benchmark.retain, recipe, run.precision)).model
