"""What a stage is, and which ones an experiment has."""

from typing import NamedTuple

from runner.evaluate.harness import HarnessJob
from runner.evaluate.job import EvaluateJob, SampleJob
from runner.experiment import Experiment
from runner.poison.job import PoisonJob
from runner.probes.jobs import DetectJob, RespondJob
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.store import Entry
from runner.train.job import TrainJob

Job = TrainJob | IndexJob | RetrieveJob | PoisonJob | EvaluateJob | SampleJob | HarnessJob | RespondJob | DetectJob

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
            "finetune_retained": evaluation.trains_retained,
        },
        "index": dict.fromkeys(("index", "index_queries"), retriever and retriever.sketch),
        "retrieve": {"retrieve": retriever},
        "poison": {"poison": method and experiment.poison.active},
        "unlearn": {
            "filter": method and experiment.defence.drop_share,
            "alternatives": experiment.altpo,
            "unlearn": method,
            "repair": method and experiment.defence.repair_epochs,
        },
        "attack": {name: True for attack in experiment.attack.values() for name in attack.stages(experiment.roles)},
        "evaluate": {
            **{f"evaluate_{role}": True for role in experiment.roles},
            "reference": evaluation.reference_model,
            **{f"harness_{role}": evaluation.harness.tasks for role in experiment.roles},
        },
        "detect": {
            "finetune_control": experiment.probe and not experiment.detect.control_model,
            **{f"respond_{role}": experiment.probe for role in PROBED},
            **{f"detect_{name}": True for name in experiment.probe},
        },
    }
    reached = list(phases.values())[: list(phases).index(experiment.until) + 1]
    return [name for phase in reached for name, wanted in phase.items() if wanted]
