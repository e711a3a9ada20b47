"""What a run does, from top to bottom. Each step adds jobs to the run, which builds them or finds them cached."""

from runner.jobs.run import Run
from runner.pipeline.examining import attack, evaluate, probe
from runner.pipeline.experiment import Experiment
from runner.pipeline.inputs import load_benchmark, pin_models
from runner.pipeline.requests import receive_request, retrieve
from runner.pipeline.shipping import check_export, export_model, ship
from runner.pipeline.summary import summarise_run
from runner.pipeline.targets import finetune
from runner.records import Checkpoint


def pipeline(run: Run, experiment: Experiment) -> dict[str, Checkpoint]:
    """Gives the models by role."""
    benchmark = load_benchmark(run, experiment)
    models = pin_models(run, experiment)
    check_export(run, experiment)
    models |= finetune(run, experiment, benchmark)

    if experiment.includes("index") or experiment.includes("retrieve"):
        benchmark = retrieve(run, experiment, models["target"], benchmark)
    if experiment.includes("poison") or experiment.includes("unlearn"):
        request = receive_request(run, experiment, benchmark)
    if experiment.includes("unlearn"):
        models["unlearned"] = experiment.unlearning.apply(run, models["target"], request)
    models |= ship(run, experiment, models)

    if experiment.includes("evaluate"):
        evaluate(run, experiment, models, benchmark)
    if experiment.includes("attack"):
        attack(run, experiment, models, benchmark)
    if experiment.includes("detect"):
        probe(run, experiment, models, benchmark)
    for name, stage in experiment.stage.items():
        if experiment.includes(name):
            stage.add(run, models, benchmark)

    run.finish()
    summarise_run(run.result, benchmark)
    return models | export_model(experiment, models)
