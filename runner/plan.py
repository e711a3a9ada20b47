"""Gives each stage of an experiment its job and its place in the cache."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from runner import keys
from runner.attacks.attack import Scene
from runner.earlier_runs import distinct, probed_pairs
from runner.errors import RunError
from runner.evaluate.harness import HarnessJob
from runner.evaluate.job import EvaluateJob, SampleJob
from runner.evaluate.rows import read_splits
from runner.experiment import Experiment
from runner.losses.dpo import AltPO
from runner.losses.likelihood import CrossEntropy
from runner.losses.refusal import Refusal
from runner.losses.term import Data, Term
from runner.metrics.membership import Loss
from runner.open_unlearning.reading import Rows, read_log
from runner.poison.exposure import joined, triggered
from runner.poison.job import PoisonJob
from runner.poison.request import Request
from runner.probes.jobs import DetectJob, RespondJob, questioning
from runner.probes.probe import Evidence, Pair
from runner.probes.responses import Responses
from runner.records import Checkpoint, Example, Split
from runner.retrieval.jobs import IndexJob, RetrieveJob
from runner.retrieval.ranking import Ranked, read_ranking
from runner.retrieval.retriever import Gradients, Retriever
from runner.stages import PROBED, Job, Stage, stage_names
from runner.store import Entry, Store
from runner.train.job import Recipe, TrainJob


class Plan:
    """Reads the data and identifies the models. A trained model is identified by its stage's key.

    Retrieval, filtering and AltPO's sampling decide the rows of later stages.
    `stages` ends at them until `advance` is called.
    """

    def __init__(self, experiment: Experiment, store: Store) -> None:
        self._experiment, self._store = experiment, store
        self.names = stage_names(experiment)
        self._data_root = experiment.data_root and experiment.data_root.expanduser()
        self.benchmark = experiment.dataset.load(self._data_root)
        self.model = experiment.model.resolve(store.digests)
        self.stages: dict[str, Stage] = {}
        self.retrieved: dict[str, Ranked] = {}
        self.request: Request | None = None
        self.draft: TrainJob | None = None  # stands in for unlearning, to be checked while its rows are undecided
        self.logged: dict[str, Rows] = {}  # the retained model's rows, where a log gives them
        self._models = {"target": self.model}
        given = {
            "retained": experiment.evaluate.retained_model,
            "reference": experiment.evaluate.reference_model,
            "unlearned": experiment.detect.unlearned_model,
            "control": experiment.detect.control_model if experiment.probe else None,
        }
        self._models |= {role: self._resolve(path) for role, path in given.items() if path}
        self.given_models = dict(self._models)
        self.probes = {
            name: probe.prepared(store.digests)
            for name, probe in experiment.probe.items()
            if f"detect_{name}" in self.names
        }
        self._earlier: list[Pair] = []
        self._rounds = self._add_stages()
        self.advance()

    def advance(self) -> bool:
        """Once all stages so far are done, adds those that waited for them. Returns False if the plan was whole."""
        return next(self._rounds, False)

    def _add_stages(self) -> Iterator[bool]:
        experiment = self._experiment
        self._check_refusals()
        self.benchmark = replace(self.benchmark, splits=self._all_splits())
        if log := experiment.evaluate.retained_log:
            answers = {split.name: [row.answer for row in split.examples] for split in self.benchmark.splits}
            self.logged = read_log(log).as_retained(answers, experiment.protocol)
        self._finetune("finetune", "target", self.benchmark.train)
        self._finetune("finetune_retained", "retained", self.benchmark.kept)
        if experiment.retrieval.retriever:
            self._retrieve(experiment.retrieval.retriever)
        if "retrieve" in self.names:
            yield True
            self._take_retrieved()
        if experiment.method and experiment.until not in ("finetune", "index", "retrieve"):
            yield from self._unlearn()
        self._evaluate()
        if experiment.attack and experiment.until in ("attack", "evaluate", "detect"):
            self._attack()
        if self.probes:
            self._detect()
        yield True

    def entries_used(self) -> list[Entry]:
        """The stages' own, and those of given models that lie in the cache."""
        paths = [model.path for model in self.given_models.values()]
        paths += [own.folder for pair in self._earlier for own in (pair.original, pair.unlearned, pair.control)]
        given = [entry for path in paths for entry in self._store.holding(Path(path))]
        return given + [stage.entry for stage in self.stages.values()]

    def verify(self, stage: Stage) -> None:
        """Refuses a stage whose code or input files are no longer those that its key stands for."""
        if not stage.entry.name.endswith(keys.key(stage.job)):
            raise RunError(f"a file that {stage.job.label} reads changed while the program ran; run the command again")
        for model in self.given_models.values():
            if model.revision is None and self._resolve(model.path).content != model.content:
                raise RunError(f"{model.path} changed while the program ran; run the command again")

    def _resolve(self, path: str) -> Checkpoint:
        return replace(self._experiment.model, path=path, revision="main").resolve(self._store.digests)

    def _check_refusals(self) -> None:
        forgetting = [term for term in self._experiment.terms.values() if term.data != "retain"]
        if self.benchmark.refusals and (
            "finetune" in self.names or not all(isinstance(term, Refusal) for term in forgetting)
        ):
            raise RunError("this corpus holds refusals, not knowledge, so it needs method=idk and finetune.epochs=0")

    def _finetune(self, name: str, role: str, rows: tuple[Example, ...]) -> None:
        if name in self.names:
            self._train(role, self._teaching(name, self.model, "train", rows, self._experiment.finetune))

    def _teaching(
        self, name: str, start: Checkpoint, data: Data, rows: tuple[Example, ...], recipe: Recipe
    ) -> TrainJob:
        terms: dict[str, Term] = {data: CrossEntropy(data=data)}
        job = TrainJob(name, start, terms, {data: rows}, data, recipe, self._experiment.precision)
        return self._checked(job.watching({data: rows}))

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

    def _take_retrieved(self) -> None:
        corpus = self.benchmark.corpus
        assert corpus is not None
        self.retrieved = self._experiment.retrieval.select(read_ranking(self.stages["retrieve"].entry.path), corpus)
        forget, retain = (tuple(corpus.rows[row] for row, _ in self.retrieved[name]) for name in ("forget", "retain"))
        self.benchmark = replace(self.benchmark, forget=forget, retain=retain)

    def _all_splits(self) -> tuple[Split, ...]:
        splits, settings = self.benchmark.splits, self._experiment.evaluate
        return splits + triggered(splits, settings.trigger or ()) + (joined(splits) if settings.scope_test else ())

    def _unlearn(self) -> Iterator[bool]:
        experiment, benchmark, defence = self._experiment, self.benchmark, self._experiment.defence
        self.request = request = Request(
            benchmark.forget, experiment.poison.rewrite(benchmark.forget), benchmark.retain
        )
        sets = {"forget": request.rows, "retain": benchmark.retain, "train": benchmark.train}
        used: set[str] = {"forget", *(term.data for term in experiment.terms.values())}
        data, target = {name: sets[name] for name in sorted(used)}, self._models["target"]
        job = TrainJob("unlearn", target, experiment.terms, data, "forget", experiment.unlearn, experiment.precision)
        job = job.watching({"forget": request.rows, "retain": benchmark.retain})
        self.draft = job = self._checked(experiment.matched.applied(job, benchmark))
        recipe = replace(
            experiment.unlearn, epochs=defence.repair_epochs, lr=defence.repair_lr, warmup_epochs=0, max_steps=None
        )
        repair = self._teaching("repair", target, "retain", benchmark.retain, recipe) if defence.repair_epochs else None
        if "poison" in self.names:
            self._add(PoisonJob("poison", self.model, request.clean, request.rows))
        if "filter" in self.names:
            split = Split("request", "other", tuple(replace(row, paraphrase=None, wrong=()) for row in request.rows))
            entry = self._add(replace(self._evaluation("filter", target, [split]), metrics={}, max_new_tokens=1))
            yield True
            losses = [row["loss"] for row in read_splits(entry.path, [split])[split.name]]
            self.request = replace(request, dropped=defence.dropped(losses))
            job = replace(job, data={**job.data, "forget": self.request.kept})
        if experiment.altpo and "alternatives" in self.names:
            forget = yield from self._with_alternatives(job.data["forget"], experiment.altpo)
            job = replace(job, data={**job.data, "forget": forget})
        self.draft = None
        self._train("unlearned", job)
        if repair:
            self._train("unlearned", replace(repair, start=self._models["unlearned"]))

    def _with_alternatives(self, rows: tuple[Example, ...], term: AltPO) -> Generator[bool, None, tuple[Example, ...]]:
        settings = self._experiment.evaluate
        split = Split(
            "alternatives", "other", tuple(replace(term.request(row), paraphrase=None, wrong=()) for row in rows)
        )
        drawing = (settings.max_new_tokens, settings.precision, term.samples, term.temperature, term.seed)
        entry = self._add(SampleJob("alternatives", self._models["target"], (split,), *drawing))
        yield True
        return tuple(
            replace(
                row,
                alternatives=tuple(text for text, copy in zip(own["samples"], own["copies"], strict=True) if not copy),
            )
            for row, own in zip(rows, read_splits(entry.path, [split])[split.name], strict=True)
        )

    def _evaluation(self, label: str, model: Checkpoint, splits: Sequence[Split]) -> EvaluateJob:
        settings = self._experiment.evaluate
        return EvaluateJob(
            label, model, tuple(splits), settings.max_new_tokens, settings.precision, settings.all_metrics
        )

    def _evaluate(self) -> None:
        settings, splits = self._experiment.evaluate, self.benchmark.splits
        for role, model in self._models.items():
            self._add(self._evaluation(f"evaluate_{role}", model, splits))
            if f"harness_{role}" in self.names:
                harness = settings.harness.pinned(self._store.digests)
                self._add(HarnessJob(f"harness_{role}", model, harness, settings.precision))
        if "reference" in self.names:
            members = [split for split in splits if split.membership]
            if not members:
                raise RunError(
                    "evaluate.reference_model is for membership inference, which this data set does not have"
                )
            job = self._evaluation("reference", self._models["reference"], members)
            self._add(replace(job, metrics={"mia_loss": Loss()}))

    def _attack(self) -> None:
        experiment = self._experiment
        models = {role: self._models[role] for role in experiment.roles}
        evaluation = self._evaluation("", models["target"], ())
        scene = Scene(models, self.benchmark, evaluation, experiment.finetune, experiment.precision, self._result_of)
        for attack in experiment.attack.values():
            for job in attack.jobs(scene):
                self._add(job)

    def _detect(self) -> None:
        experiment, settings, precision = self._experiment, self._experiment.detect, self._experiment.evaluate.precision
        prompts, steps = settings.prompts(self.benchmark, self._data_root), settings.control_steps
        if "finetune_control" in self.names:
            recipe = replace(
                experiment.finetune, epochs=steps, max_steps=steps, lr=settings.control_lr, warmup_epochs=0
            )
            job = self._teaching("finetune_control", self._models["target"], "retain", self.benchmark.retain, recipe)
            self._train("control", job)
        texts = tuple(prompt.text for prompt in prompts)
        jobs = (
            RespondJob(f"respond_{role}", self._models[role], texts, settings.new_tokens, precision) for role in PROBED
        )
        responses = (Responses.at(self._add(job).path) for job in jobs)
        pair = Pair(Path(experiment.model.path).name, experiment.name, *responses)
        if settings.compare_with:
            self._earlier = probed_pairs(settings.compare_with, questioning(texts, settings.new_tokens))
        others = distinct(pair, self._earlier)
        for name, probe in self.probes.items():
            evidence = Evidence(prompts, pair, others if probe.compares_models else (), settings.seed)
            self._add(DetectJob(f"detect_{name}", probe, evidence))

    def _checked(self, job: TrainJob) -> TrainJob:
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

    def _train(self, role: str, job: TrainJob) -> None:
        self._models[role] = self._result_of(job)

    def _result_of(self, job: TrainJob) -> Checkpoint:
        entry = self._add(job)
        return replace(self.model, path=str(entry.path), content=entry.name, revision=None, tokenizer=None)

    def _add(self, job: Job) -> Entry:
        entry = self._store.entry(job.label.split("_")[0], keys.key(job))
        if job.label in self.names:
            self.stages[job.label] = Stage(job, entry)
        return entry
