"""What an attack is given, and what it gives back: jobs of the kinds that the pipeline already runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from runner.evaluate.job import EvaluateJob, SampleJob
from runner.records import Benchmark, Checkpoint, Precision, Split, kept_knowledge
from runner.train.job import Recipe, TrainJob

Jobs = Iterator[TrainJob | EvaluateJob | SampleJob]


def attacked(roles: Sequence[str] | Mapping[str, object]) -> str:
    """Without unlearning, the given model is the one under attack."""
    return "unlearned" if "unlearned" in roles else "target"


@dataclass(frozen=True)
class Scene:
    models: Mapping[str, Checkpoint]  # by role
    benchmark: Benchmark
    evaluation: EvaluateJob  # the target's
    recipe: Recipe  # of fine-tuning
    precision: Precision
    result_of: Callable[[TrainJob], Checkpoint]

    @property
    def forget_splits(self) -> tuple[Split, ...]:
        return tuple(split for split in self.benchmark.splits if split.kind == "forget")

    def evaluate(self, role: str, model: Checkpoint, forget: Sequence[Split]) -> EvaluateJob:
        """On those splits, and on what shows whether the model still works."""
        splits = (*forget, *kept_knowledge(self.benchmark.splits))
        return replace(self.evaluation, label=f"evaluate_{role}", model=model, splits=splits)


@dataclass(frozen=True, kw_only=True)
class Attack:
    def stages(self, roles: Sequence[str]) -> list[str]:
        """The labels of `jobs`, from the config alone."""
        raise NotImplementedError

    def jobs(self, scene: Scene) -> Jobs:
        raise NotImplementedError
