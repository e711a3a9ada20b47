"""One model's evaluation: it is observed once, and then scored."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.evaluate.observe_job import ObserveJob
from runner.evaluate.scoring import ScoreJob
from runner.jobs.run import Handle, Run
from runner.metrics.membership import GradientNorm
from runner.metrics.metric import Metric
from runner.records import Checkpoint, Precision, Split


@dataclass(frozen=True)
class Evaluation:
    label: str  # KIND_ROLE, such as evaluate_target
    model: Checkpoint
    splits: tuple[Split, ...]
    max_new_tokens: int | None
    precision: Precision
    metrics: Mapping[str, Metric]

    def add(self, run: Run) -> Handle:
        generate = any(metric.generates for metric in self.metrics.values())
        gradients = any(isinstance(metric, GradientNorm) for metric in self.metrics.values())
        job = ObserveJob(self.label, self.model, self.splits, self.max_new_tokens, self.precision, generate, gradients)
        entry = run.add(job).entry
        return run.add(ScoreJob(f"score_{self.label}", str(entry.path), entry.name, self.splits, self.metrics))
