"""What the phases of planning share: the data, the models by role, and the stages so far."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, islice

from runner import keys
from runner.errors import RunError
from runner.evaluate.job import EvaluateJob
from runner.experiment import Experiment
from runner.losses.likelihood import CrossEntropy
from runner.losses.term import Data, Term
from runner.open_unlearning.reading import Rows
from runner.poison.request import Request
from runner.probes.probe import Pair
from runner.records import Checkpoint, Example, Split
from runner.retrieval.ranking import Ranked
from runner.stages import Job, Stage, stage_names
from runner.store import Entry, Store
from runner.train.job import Recipe, TrainJob


class Board:
    """Reads the data and identifies the models. A trained model is identified by its stage's key."""

    def __init__(self, experiment: Experiment, store: Store) -> None:
        self.experiment, self.store = experiment, store
        self.names = stage_names(experiment)
        self.data_root = experiment.data_root and experiment.data_root.expanduser()
        self.benchmark = experiment.dataset.load(self.data_root).by_exchange()
        self.model = experiment.model.resolve(store.digests)
        self.stages: dict[str, Stage] = {}
        self.retrieved: dict[str, Ranked] = {}
        self.request: Request | None = None
        self.draft: TrainJob | None = None  # stands in for unlearning, to be checked while its rows are undecided
        self.logged: dict[str, Rows] = {}  # the retained model's rows, where a log gives them
        self.models = {"target": self.model}
        given = {
            "retained": experiment.evaluate.retained_model,
            "reference": experiment.evaluate.reference_model,
            "unlearned": experiment.detect.unlearned_model,
            "control": experiment.detect.control_model if experiment.probe else None,
        }
        self.models |= {role: self.resolve(path, role) for role, path in given.items() if path}
        self.given_models = dict(self.models)
        self.probes = {
            name: probe.prepared(store.digests)
            for name, probe in experiment.probe.items()
            if f"detect_{name}" in self.names
        }
        harness = experiment.evaluate.harness
        self.harness = harness.pinned(store.digests) if "harness_target" in self.names else None
        self.earlier: list[Pair] = []

    def add(self, job: Job) -> Entry:
        entry = self.store.entry(job.label.split("_")[0], keys.key(job))
        if job.label in self.names:
            self.stages[job.label] = Stage(job, entry)
        return entry

    def train(self, role: str, job: TrainJob) -> None:
        self.models[role] = self.result_of(job)

    def result_of(self, job: TrainJob) -> Checkpoint:
        entry = self.add(job)
        return replace(self.model, path=str(entry.path), content=entry.name, revision=None, tokenizer=None)

    def resolve(self, path: str, role: str = "") -> Checkpoint:
        """A reference model may be of another family, so it keeps its own tokenizer."""
        model = replace(self.experiment.model, path=path, revision="main")
        return (replace(model, tokenizer=None) if role == "reference" else model).resolve(self.store.digests)

    def teaching(self, name: str, start: Checkpoint, data: Data, rows: tuple[Example, ...], recipe: Recipe) -> TrainJob:
        terms: dict[str, Term] = {data: CrossEntropy(data=data)}
        job = TrainJob(name, start, terms, {data: rows}, data, recipe, self.experiment.precision)
        return self.checked(job.watching({data: rows}))

    def evaluation(self, label: str, model: Checkpoint, splits: Sequence[Split]) -> EvaluateJob:
        settings = self.experiment.evaluate
        return EvaluateJob(
            label, model, tuple(splits), settings.max_new_tokens, settings.precision, settings.all_metrics
        )

    def checked(self, job: TrainJob) -> TrainJob:
        for name, rows in job.data.items():
            if not rows:
                raise RunError(self._why_needed(name, job))
        for draw in chain(*islice(job.batches(), job.steps_per_epoch)):
            for term in job.terms.values():
                term.examples(draw)  # a term may refuse a row
        return job

    def _why_needed(self, name: str, job: TrainJob) -> str:
        if job.label == "finetune_retained":
            return "the retained model has no rows to learn: give a retain set, or label the corpus's rows to forget"
        if job.label == "finetune_control":
            return (
                "the probes' control is fine-tuned on the retain set, which is empty: give one, or detect.control_model"
            )
        needy = "scope.weight" if name == "retain" and "scope" in job.terms else job.label
        hint = "; choose a retrieval= to find it in the corpus" if self.benchmark.corpus and not self.retrieved else ""
        return f"the {name} set is empty, and {needy} needs it{hint}"
