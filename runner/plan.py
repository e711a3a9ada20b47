"""The stages of an experiment, in order, each with its job and its place in the cache."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from runner import keys
from runner.errors import RunError
from runner.evaluate.job import EvaluateJob
from runner.experiment import Experiment
from runner.losses.likelihood import CrossEntropy
from runner.records import Checkpoint, Example, Split
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.retrieval.ranking import Ranked, read_ranking
from runner.retrieval.retriever import Gradients, Retriever
from runner.store import Entry, Store
from runner.train.job import TrainJob

Job = TrainJob | IndexJob | RetrieveJob | EvaluateJob


class Stage(NamedTuple):
    job: Job
    entry: Entry


def stage_names(experiment: Experiment) -> list[str]:
    """Follows from the config alone."""
    evaluation, retriever = experiment.evaluate, experiment.retrieval.retriever
    wanted: dict[str, object] = {
        "finetune": experiment.finetune.epochs,
        "finetune_retained": evaluation.forget_quality and not evaluation.retained_model,
        "index": retriever and retriever.sketch,
        "index_queries": retriever and retriever.sketch,
        "retrieve": retriever,
        "unlearn": experiment.method,
        "evaluate_target": True,
        "evaluate_retained": evaluation.forget_quality or evaluation.retained_model,
        "evaluate_unlearned": experiment.method,
    }
    last = max(place for place, name in enumerate(wanted) if name.startswith(experiment.until))
    return [name for name in list(wanted)[: last + 1] if wanted[name]]


class Plan:
    """Reads the data and identifies the models. A trained model is identified by its stage's key.

    Unlearning depends on what retrieval finds. Until that has run, `stages` ends there.
    """

    def __init__(self, experiment: Experiment, store: Store) -> None:
        self._experiment, self._store = experiment, store
        self.names = stage_names(experiment)
        self.benchmark = experiment.dataset.load(experiment.data_root and experiment.data_root.expanduser())
        self.model = experiment.model.resolve(store.digests)
        self.stages: dict[str, Stage] = {}
        self.retrieved: dict[str, Ranked] = {}
        self._models = {"target": self.model}

        if given := experiment.evaluate.retained_model:
            self._models["retained"] = self._resolve(given)
        self.given_models = list(self._models.values())
        self._finetune("finetune", "target", self.benchmark.train)
        self._finetune("finetune_retained", "retained", self.benchmark.retain)
        if experiment.retrieval.retriever:
            self._retrieve(experiment.retrieval.retriever)
        if "retrieve" not in self.names:
            self._unlearn_and_evaluate()

    def take_retrieved(self) -> None:
        """Makes the retrieved rows the forget and retain sets, and adds the remaining stages."""
        corpus, splits = self.benchmark.corpus, self.benchmark.splits
        assert corpus is not None
        self.retrieved = self._experiment.retrieval.select(read_ranking(self.stages["retrieve"].entry.path), corpus)
        forget, retain = (tuple(corpus.rows[row] for row, _ in self.retrieved[name]) for name in ("forget", "retain"))
        if "forget" not in (split.name for split in splits):  # no held-out prompts, so the sets themselves are scored
            splits += (Split("forget", "forget", forget), Split("retain", "utility", retain))
        self.benchmark = replace(self.benchmark, forget=forget, retain=retain, splits=splits)
        self._unlearn_and_evaluate()

    def entries_used(self) -> list[Entry]:
        """The stages' own, and those of given models that lie in the cache."""
        given = [entry for model in self.given_models for entry in self._store.holding(Path(model.path))]
        return given + [stage.entry for stage in self.stages.values()]

    def verify(self, stage: Stage) -> None:
        """Refuses a stage whose code or input files are no longer those that its key stands for."""
        if not stage.entry.name.endswith(keys.key(stage.job)):
            raise RunError(f"a file that {stage.job.label} reads changed while the program ran; run the command again")
        for model in self.given_models:
            if model.revision is None and self._resolve(model.path).content != model.content:
                raise RunError(f"{model.path} changed while the program ran; run the command again")

    def _resolve(self, path: str) -> Checkpoint:
        return replace(self._experiment.model, path=path, revision="main").resolve(self._store.digests)

    def _finetune(self, name: str, role: str, rows: tuple[Example, ...]) -> None:
        if name in self.names:
            terms, recipe = {"train": CrossEntropy(data="train")}, self._experiment.finetune
            self._train(
                role, TrainJob(name, self.model, terms, {"train": rows}, "train", recipe, self._experiment.precision)
            )

    def _retrieve(self, retriever: Retriever) -> None:
        experiment, corpus = self._experiment, self.benchmark.corpus
        if corpus is None:
            raise RunError("retrieval needs a corpus and queries, and this data set has no queries; use retrieval=none")
        experiment.retrieval.check(corpus)
        retriever, gradients = retriever.prepared(corpus, self._store.digests), None
        if retriever.sketch:
            target = self._models["target"]
            model, adapted = (
                (self.model, target) if "finetune" in self.names and experiment.finetune.lora_rank else (target, None)
            )
            rows, queries = (
                self._add(IndexJob(name, model, adapted, examples, retriever.sketch, experiment.precision))
                for name, examples in (("index", corpus.rows), ("index_queries", corpus.queries))
            )
            gradients = Gradients(str(rows.path), str(queries.path), rows.name + queries.name)
        self._add(RetrieveJob("retrieve", retriever, corpus, gradients))

    def _unlearn_and_evaluate(self) -> None:
        experiment, benchmark, settings = self._experiment, self.benchmark, self._experiment.evaluate
        if "unlearn" in self.names:
            sets = {"forget": benchmark.forget, "retain": benchmark.retain, "train": benchmark.train}
            used: set[str] = {"forget", *(term.data for term in experiment.terms.values())}
            if experiment.unlearn.eval_every and benchmark.retain:
                used.add("retain")  # to be watched, even if no term trains on it
            data = {name: sets[name] for name in sorted(used)}
            target, recipe = self._models["target"], experiment.unlearn
            self._train(
                "unlearned", TrainJob("unlearn", target, experiment.terms, data, "forget", recipe, experiment.precision)
            )
        for role, model in self._models.items():
            self._add(
                EvaluateJob(
                    f"evaluate_{role}",
                    model,
                    benchmark.splits,
                    settings.metrics,
                    settings.max_new_tokens,
                    settings.precision,
                )
            )

    def _train(self, role: str, job: TrainJob) -> None:
        for name, rows in job.data.items():
            if not rows:
                hint = (
                    "; choose a retrieval= to find it in the corpus"
                    if self.benchmark.corpus and not self.retrieved
                    else ""
                )
                raise RunError(f"the {name} set is empty, and {job.label} needs it{hint}")
        entry = self._add(job)
        self._models[role] = replace(self.model, path=str(entry.path), content=entry.name, revision=None)

    def _add(self, job: Job) -> Entry:
        entry = self._store.entry(job.label.split("_")[0], keys.key(job))
        if job.label in self.names:
            self.stages[job.label] = Stage(job, entry)
        return entry
