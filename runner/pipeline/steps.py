"""What a run does, from top to bottom. Each step adds jobs to the run, which builds them or finds them cached."""

from runner.export.destination import export
from runner.jobs.run import Run
from runner.pipeline.examining import attack, check_examinations, evaluate, probe
from runner.pipeline.experiment import Experiment
from runner.pipeline.inputs import load_benchmark
from runner.pipeline.models import finetune, pin_models, ship
from runner.pipeline.requests import receive_request, retrieve
from runner.results.summary import summarise_run


def pipeline(run: Run, experiment: Experiment) -> dict[str, str]:
    """Says where each model is, by role."""
    benchmark = load_benchmark(run, experiment)
    models = pin_models(run, experiment)
    check_examinations(run, experiment, benchmark)
    models |= finetune(run, experiment, benchmark)

    if experiment.includes("index") or experiment.includes("retrieve"):
        benchmark = retrieve(run, experiment, models["target"], benchmark)
    if experiment.includes("poison") or experiment.includes("unlearn"):
        request = receive_request(run, experiment, benchmark)
    if experiment.includes("unlearn"):
        models["unlearned"] = experiment.unlearning.apply(run, models["target"], request)
    final = "unlearned" if experiment.method else "target"
    if experiment.includes("unlearn") or experiment.export:
        models[final] = ship(run, experiment, models[final])

    if experiment.includes("evaluate"):
        evaluate(run, experiment, models, benchmark)
    if experiment.includes("attack"):
        attack(run, experiment, models, benchmark)
    if experiment.includes("detect"):
        probe(run, experiment, models, benchmark)
    for stage in experiment.stage.values():
        stage.add(run, models, benchmark)

    run.finish()
    summarise_run(run.result, benchmark)
    places = {role: model.path for role, model in models.items()}
    if experiment.export:
        places[final] = str(export(models[final], run.given["target"], experiment.export))
    return places
