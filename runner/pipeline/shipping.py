"""The final model in the form in which it leaves: rounded before it is scored, and copied out at the end."""

from dataclasses import replace
from pathlib import Path

from runner.errors import RunError
from runner.export.destination import check_destination, export
from runner.export.job import ShipJob, needs_rounding
from runner.jobs.run import Run
from runner.lm.contents import side_files
from runner.pipeline.experiment import Experiment
from runner.records import Checkpoint


def check_export(run: Run, experiment: Experiment) -> None:
    if not experiment.export:
        return
    check_destination(experiment.export, run.given.values(), run.store.root)
    # An export has the input's text files, such as its licence, and must not take the data along.
    data = {
        Path(value).expanduser().resolve()
        for value in vars(experiment.dataset).values()
        if isinstance(value, str | Path)
    }
    for name, files in side_files(run.given["target"]).items():
        if (file := Path(files.path, name)) in data or file.parent in data:
            raise RunError(f"{file} is data, and would be exported with the model's files; move it out of that folder")


def ship(run: Run, experiment: Experiment, models: dict[str, Checkpoint]) -> dict[str, Checkpoint]:
    """Training keeps fp32 weights. What is scored and attacked must be what the user will deploy.

    A target that this run fine-tuned is in fp32 itself, so its successor is rounded only for an export.
    """
    role, original = experiment.final_role, run.given["target"]
    leaves = experiment.export or (experiment.includes("unlearn") and not experiment.finetune.epochs)
    if leaves and experiment.ship_dtype == "input" and needs_rounding(original):
        return {role: run.add(ShipJob("ship", models[role], original)).model}
    return {}


def export_model(experiment: Experiment, models: dict[str, Checkpoint]) -> dict[str, Checkpoint]:
    if not experiment.export:
        return {}
    model = models[experiment.final_role]
    export(Path(model.path), experiment.export)
    return {experiment.final_role: replace(model, path=str(experiment.export.expanduser().resolve()))}
