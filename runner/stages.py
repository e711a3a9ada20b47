"""What a stage is, and which ones an experiment has."""

from typing import NamedTuple

from runner.evaluate.job import EvaluateJob
from runner.experiment import Experiment
from runner.poison.job import PoisonJob
from runner.probes.jobs import DetectJob, RespondJob
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.store import Entry
from runner.train.job import TrainJob

Job = TrainJob | IndexJob | RetrieveJob | PoisonJob | EvaluateJob | RespondJob | DetectJob

PROBED = ("target", "unlearned", "control")


class Stage(NamedTuple):
    job: Job
    entry: Entry


def stage_names(experiment: Experiment) -> list[str]:
    """Follows from the config alone."""
    evaluation, retriever, method = experiment.evaluate, experiment.retrieval.retriever, experiment.method
    phases: dict[str, dict[str, object]] = {
        "finetune": {
            "finetune": experiment.finetune.epochs,
            "finetune_retained": evaluation.forget_quality and not evaluation.retained_model,
        },
        "index": dict.fromkeys(("index", "index_queries"), retriever and retriever.sketch),
        "retrieve": {"retrieve": retriever},
        "poison": {"poison": method and experiment.poison.active},
        "unlearn": {
            "filter": method and experiment.defence.drop_share,
            "unlearn": method,
            "repair": method and experiment.defence.repair_epochs,
        },
        "evaluate": {
            "evaluate_target": True,
            "evaluate_retained": evaluation.forget_quality or evaluation.retained_model,
            "evaluate_unlearned": method or experiment.detect.unlearned_model,
        },
        "detect": {
            "finetune_control": experiment.probe and not experiment.detect.control_model,
            **{f"respond_{role}": experiment.probe for role in PROBED},
            **{f"detect_{name}": True for name in experiment.probe},
        },
    }
    reached = list(phases.values())[: list(phases).index(experiment.until) + 1]
    return [name for phase in reached for name, wanted in phase.items() if wanted]
