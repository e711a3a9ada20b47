"""Gives each stage of an experiment its job and its place in the cache."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runner.cache.job import CachedJob
from runner.errors import RunError
from runner.experiment import Experiment
from runner.losses.refusal import Refusal
from runner.open_unlearning.reading import read_log
from runner.plan.board import Board
from runner.plan.examining import add_attacks, add_evaluations, add_probes, check_examinations
from runner.plan.retrieving import add_retrieval, take_retrieved
from runner.plan.unlearning import add_unlearning
from runner.poison.exposure import joined, triggered
from runner.records import Example, Split
from runner.stages import Job, Stage
from runner.store import Entry, Store


class Plan(Board):
    """Retrieval, filtering and AltPO's sampling decide the rows of later stages.

    `stages` ends at them until `advance` is called.
    """

    def __init__(self, experiment: Experiment, store: Store) -> None:
        super().__init__(experiment, store)
        self.cached_jobs: dict[Entry, CachedJob] = {}
        self._rounds = self._add_stages()
        self.advance()

    def advance(self) -> bool:
        """Once all stages so far are done, adds those that waited for them. Returns False if the plan was whole."""
        return next(self._rounds, False)

    def entries_used(self) -> list[Entry]:
        """The stages' own, and those of given models that lie in the cache."""
        paths = [model.path for model in self.given_models.values()]
        paths += [model.folder for pair in self.earlier for model in (pair.original, pair.unlearned, pair.control)]
        given = [entry for path in paths for entry in Entry.containing(Path(path))]
        return given + [entry for stage in self.stages.values() for entry in self.cached_jobs[stage.entry].entries]

    def add(self, job: Job) -> Entry:
        cached = CachedJob(self.store, job.label.split("_")[0], job)
        self.cached_jobs[cached.entry] = cached
        if job.label in self.names:
            self.stages[job.label] = Stage(job, cached.entry)
        return cached.entry

    def _add_stages(self) -> Iterator[bool]:
        experiment = self.experiment
        self._check_refusals()
        self.benchmark = replace(self.benchmark, splits=self._all_splits())
        check_examinations(self)
        if log := experiment.evaluate.retained_log:
            answers = {split.name: [row.answer for row in split.examples] for split in self.benchmark.splits}
            self.logged = read_log(log).as_retained(answers, experiment.protocol)
        self._finetune("finetune", "target", self.benchmark.train)
        self._finetune("finetune_retained", "retained", self.benchmark.kept)
        if experiment.retrieval.retriever:
            add_retrieval(self, experiment.retrieval.retriever)
        if "retrieve" in self.names:
            yield True
            take_retrieved(self)
        if experiment.method and experiment.until not in ("finetune", "index", "retrieve"):
            yield from add_unlearning(self)
        add_evaluations(self)
        if experiment.attack and experiment.until in ("attack", "evaluate", "detect"):
            add_attacks(self)
        if self.probes:
            add_probes(self)
        yield True

    def _check_refusals(self) -> None:
        forgetting = [term for term in self.experiment.terms.values() if term.data != "retain"]
        if self.benchmark.refusals and (
            "finetune" in self.names or not all(isinstance(term, Refusal) for term in forgetting)
        ):
            raise RunError("this corpus holds refusals, not knowledge, so it needs method=idk and finetune.epochs=0")

    def _finetune(self, name: str, role: str, rows: tuple[Example, ...]) -> None:
        if name in self.names:
            self.train(role, self.teaching(name, self.model, "train", rows, self.experiment.finetune))

    def _all_splits(self) -> tuple[Split, ...]:
        splits, settings = self.benchmark.splits, self.experiment.evaluate
        return splits + triggered(splits, settings.trigger or ()) + (joined(splits) if settings.scope_test else ())
