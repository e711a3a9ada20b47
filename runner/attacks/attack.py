"""What an attack is given, and what it gives back: jobs of the kinds that the pipeline already runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from runner.evaluate.evaluation import Evaluation
from runner.jobs.job import Job, ModelJob
from runner.jobs.run import Handle, Run
from runner.records import Benchmark, Checkpoint, Precision, Split, kept_knowledge
from runner.train.training import Recipe

Jobs = Iterator[Job | Evaluation]


def attacked(roles: Sequence[str] | Mapping[str, object]) -> str:
    """Without unlearning, the given model is the one under attack."""
    return "unlearned" if "unlearned" in roles else "target"


@dataclass(frozen=True)
class Scene:
    models: Mapping[str, Checkpoint]  # by role
    benchmark: Benchmark
    evaluation: Evaluation  # the target's
    recipe: Recipe  # of fine-tuning
    run: Run

    @property
    def precision(self) -> Precision:
        return self.run.precision

    @property
    def forget_splits(self) -> tuple[Split, ...]:
        return tuple(split for split in self.benchmark.splits if split.kind == "forget")

    def evaluate(self, role: str, model: Checkpoint, forget: Sequence[Split]) -> Evaluation:
        """On those splits, and on what shows whether the model still works."""
        splits = (*forget, *kept_knowledge(self.benchmark.splits))
        return replace(self.evaluation, label=f"evaluate_{role}", model=model, splits=splits)

    def result_of(self, job: ModelJob) -> Checkpoint:
        return self.add(job).model

    def add(self, job: Job | Evaluation) -> Handle:
        """An attack may both yield a job and ask for its result, so adding the same one twice is no error."""
        if isinstance(job, Evaluation):
            return job.add(self.run)
        known = self.run.stages.get(job.label)
        return known if known and known.job == job else self.run.add(job)


@dataclass(frozen=True, kw_only=True)
class Attack:
    def check(self, benchmark: Benchmark) -> None:
        """Refuses data that it cannot work on. With retrieval, the forget and retain sets are not known yet."""

    def jobs(self, scene: Scene) -> Jobs:
        raise NotImplementedError
