"""The stages of an experiment, in order, each with its job and its place in the cache."""

from dataclasses import dataclass, replace

from runner import keys
from runner.errors import RunError
from runner.evaluate.job import EvaluateJob
from runner.experiment import Experiment
from runner.losses.likelihood import CrossEntropy
from runner.records import Benchmark, Checkpoint
from runner.store import Entry, Store
from runner.train.job import TrainJob


@dataclass(frozen=True)
class Stage:
    role: str  # of the model that it makes or scores
    job: TrainJob | EvaluateJob
    entry: Entry

    @property
    def name(self) -> str:
        return self.job.label


@dataclass(frozen=True)
class Plan:
    model: Checkpoint
    benchmark: Benchmark
    stages: list[Stage]


def stage_names(experiment: Experiment) -> list[str]:
    """Follows from the config alone."""
    evaluation = experiment.evaluate
    wanted: dict[str, object] = {
        "finetune": experiment.finetune.epochs,
        "finetune_retained": evaluation.forget_quality and not evaluation.retained_model,
        "unlearn": experiment.method and experiment.until != "finetune",
    }
    if experiment.until == "evaluate":
        wanted["evaluate_target"] = True
        wanted["evaluate_retained"] = evaluation.forget_quality or evaluation.retained_model
        wanted["evaluate_unlearned"] = experiment.method
    return [name for name, needed in wanted.items() if needed]


def make_plan(experiment: Experiment, store: Store) -> Plan:
    """Reads the data and identifies the model. A trained model is identified by its stage's key."""
    benchmark = experiment.dataset.load(experiment.data_root and experiment.data_root.expanduser())
    base = experiment.model.resolve(store.digests)
    evaluation, names = experiment.evaluate, stage_names(experiment)
    models, stages = {"target": base}, []

    def train(role: str, kind: str, job: TrainJob) -> None:
        for name, rows in job.data.items():
            if not rows:
                raise RunError(f"the {name} set is empty, and {job.label} needs it")
        entry = store.entry(kind, keys.key(job))
        stages.append(Stage(role, job, entry))
        models[role] = replace(base, path=str(entry.path), content=entry.name, revision=None)

    for name, role, rows in (
        ("finetune", "target", benchmark.retain + benchmark.forget),
        ("finetune_retained", "retained", benchmark.retain),
    ):
        if name in names:
            terms = {"train": CrossEntropy(data="train")}
            job = TrainJob(name, base, terms, {"train": rows}, "train", experiment.finetune, experiment.precision)
            train(role, "finetune", job)

    if "unlearn" in names:
        sets = {"forget": benchmark.forget, "retain": benchmark.retain, "train": benchmark.retain + benchmark.forget}
        used = {"forget", *(term.data for term in experiment.terms.values())}
        data = {name: rows for name, rows in sets.items() if name in used}
        job = TrainJob(
            "unlearn", models["target"], experiment.terms, data, "forget", experiment.unlearn, experiment.precision
        )
        train("unlearned", "unlearn", job)

    if evaluation.retained_model:
        models["retained"] = replace(experiment.model, path=evaluation.retained_model, revision="main").resolve(
            store.digests
        )
    for role in ("target", "retained", "unlearned"):
        if (name := f"evaluate_{role}") in names:
            scoring = EvaluateJob(
                name,
                models[role],
                benchmark.splits,
                evaluation.metrics,
                evaluation.max_new_tokens,
                evaluation.precision,
            )
            stages.append(Stage(role, scoring, store.entry("evaluate", keys.key(scoring))))
    return Plan(base, benchmark, stages)
