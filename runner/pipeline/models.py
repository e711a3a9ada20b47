"""The models of a run, by role: those that the user named, those that it fine-tunes, and the one that ships."""

from dataclasses import replace

from runner.errors import RunError
from runner.export.destination import check_destination, check_holds_no_data
from runner.export.job import ShipJob, needs_rounding
from runner.jobs.run import Run
from runner.pipeline.experiment import Experiment
from runner.records import Benchmark, Checkpoint
from runner.train.job import finetune_job

Models = dict[str, Checkpoint]


def pin_models(run: Run, experiment: Experiment) -> Models:
    """Gives those that are compared with each other. A reference and a control are only in `run.given`."""
    settings, detect = experiment.evaluate, experiment.detect
    named = {"retained": settings.retained_model, "unlearned": detect.unlearned_model}
    helpers = {"reference": settings.reference_model, "control": detect.control_model if experiment.probe else None}
    run.result.inputs["model"] = run.pin("target", experiment.model).content
    for role, path in (named | helpers).items():
        if path:
            # A reference model may be of another family, so it keeps its own tokenizer.
            tokenizer = None if role == "reference" else experiment.model.tokenizer
            run.pin(role, replace(experiment.model, path=path, revision="main", tokenizer=tokenizer))
    if experiment.includes("finetune") or experiment.includes("unlearn"):
        check_holds_no_data(run.given["target"], vars(experiment.dataset).values())
    if experiment.export:
        check_destination(experiment.export, run.given.values(), run.store.root)
    return {role: model for role, model in run.given.items() if role not in helpers}


def finetune(run: Run, experiment: Experiment, benchmark: Benchmark) -> Models:
    """The target learns everything, and the retained model all but the forget set."""
    base, recipe, jobs = run.given["target"], experiment.finetune, {}
    if recipe.epochs:
        jobs["target"] = finetune_job("finetune", base, "train", benchmark.train, recipe, run.precision)
    if experiment.evaluate.trains_retained:
        if not benchmark.kept:
            raise RunError("the retained model has no rows to learn: give a retain set, or label the rows to forget")
        jobs["retained"] = finetune_job("finetune_retained", base, "train", benchmark.kept, recipe, run.precision)
    return {role: run.add(job).model for role, job in jobs.items()}


def ship(run: Run, experiment: Experiment, model: Checkpoint) -> Checkpoint:
    """Training keeps fp32 weights, but what is scored and attacked must be what the user will deploy.

    A target that this run fine-tuned is in fp32 itself, so its successor is rounded only for an export.
    """
    leaves = experiment.export or not experiment.finetune.epochs
    if leaves and experiment.ship_dtype == "input" and needs_rounding(run.given["target"]):
        return run.add(ShipJob("ship", model, run.given["target"])).model
    return model
