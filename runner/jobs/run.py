"""The only way to do heavy work: add a job to the run, and read its output when it is needed."""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.cache.job import CachedJob
from runner.cache.store import Entry, Store
from runner.errors import RunError
from runner.jobs.job import Job, ModelJob
from runner.jobs.result import Result
from runner.lm.spec import ModelSpec
from runner.ranks import launch
from runner.ranks.engine import Engine
from runner.records import Benchmark, Checkpoint, Example, Precision
lazy from runner.jobs import checks

log = logging.getLogger(__name__)

Watch = Callable[[str, Entry], AbstractContextManager[object]]  # around the building of a stage


@dataclass
class Handle:
    """A job that has been added. It is built when its output is first read, or else at the end of the run."""

    job: Job
    cached: CachedJob
    build: Callable[[Handle], None]
    record: dict[str, Any] | None = None  # once it is built: what result.json says of it

    @property
    def entry(self) -> Entry:
        return self.cached.entry

    @property
    def model(self) -> Checkpoint:
        """A model is known by its key, so later jobs can take it before it exists."""
        assert isinstance(self.job, ModelJob)
        return self.job.read(self.entry.path)

    def read(self) -> Any:
        self.build(self)
        return self.job.read(self.entry.path)


class Run:
    """Until `held` closes, no entry that the run uses can be pruned."""

    def __init__(self, store: Store, engine: Engine, precision: Precision, held: ExitStack, watch: Watch) -> None:
        self.store, self.precision = store, precision
        self.result = Result()
        self.stages: dict[str, Handle] = {}
        self.given: dict[str, Checkpoint] = {}  # the models that the user named, by role
        self.rows: dict[str, tuple[Example, ...]] = {}  # the data that the run will read, by names that users know
        self.checks: list[Callable[[], object]] = []  # for settings whose jobs are added only after a read
        self.hazardous = False  # whether that data must never be printed
        self.entries: set[Entry] = set()
        self._engine, self._held, self._watch = engine, held, watch

    def pin(self, role: str, model: ModelSpec) -> Checkpoint:
        """Identifies a model by its content, without loading it."""
        self.given[role] = model.resolve(self.store.digests)
        self._hold(Entry.containing(Path(self.given[role].path)))
        return self.given[role]

    def add(self, job: Job) -> Handle:
        if job.label in self.stages:
            raise RunError(f"two stages are called '{job.label}', and one would hide the other's results")
        cached = CachedJob(self.store, job.label.partition("_")[0], job)
        self._hold(cached.entries)
        self.stages[job.label] = Handle(job, cached, self._build_up_to)
        return self.stages[job.label]

    def finish(self) -> None:
        """Builds every job that is still waiting."""
        self._build_up_to(None)

    def _build_up_to(self, last: Handle | None) -> None:
        """In the order of adding, because a job can need any earlier one."""
        waiting = [handle for handle in self.stages.values() if handle.record is None]
        if last and last.record:
            return
        if missing := [handle.job for handle in waiting if handle.job.listed and not handle.entry.done]:
            # A read comes before the later jobs are known, so their rows are checked from `self.rows`.
            read_now = {row for job in missing for rows in job.texts.values() for row in rows}
            named = {name: rows for name, rows in self.rows.items() if last or read_now.issuperset(rows)}
            checks.check(missing, self.given, named, self.checks)
            self.checks.clear()
        for handle in waiting:
            self._build(handle)
            if handle is last:
                return

    def _build(self, handle: Handle) -> None:
        job = handle.job
        with self._watch(job.label, handle.entry):
            handle.record = record = handle.cached.ensure(lambda folder: launch.run_job(job, folder, self._engine))
        if job.listed:
            log.info("%s: %s", job.label, "cached" if record["cached"] else f"{record['seconds']} s")
        job.add_to(self.result, handle.entry.path)

    def _hold(self, entries: list[Entry]) -> None:
        for entry in set(entries) - self.entries:
            self._held.enter_context(entry.in_use())
            self.entries.add(entry)


@dataclass(frozen=True, kw_only=True)
class Stage:
    """A user's own step, at the end of a run."""

    def add(self, run: Run, models: Mapping[str, Checkpoint], benchmark: Benchmark) -> None:
        """Adds its jobs with `run.add`. `models` are by role."""
        raise NotImplementedError
