"""The `evaluate` settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import InstanceOf, PositiveInt

from runner.evaluate.evaluation import Evaluation
from runner.evaluate.harness import Harness
from runner.metrics.membership import GradientNorm
from runner.metrics.metric import Metric
from runner.records import Checkpoint, Precision, Split
from runner.request.poison import Templates


@dataclass(frozen=True)
class EvaluationSettings:
    metrics: Mapping[str, InstanceOf[Metric]]
    max_new_tokens: PositiveInt | None
    precision: Precision
    forget_quality: bool
    retained_model: str | None
    retained_log: Path | None
    reference_model: str | None
    gradient_norm: bool
    harness: Harness
    trigger: Templates | None
    scope_test: bool

    def __post_init__(self) -> None:
        if self.retained_model and self.retained_log:
            raise ValueError("give retained_model or retained_log, not both")

    @property
    def trains_retained(self) -> bool:
        return self.forget_quality and not (self.retained_model or self.retained_log)

    def of(self, role: str, model: Checkpoint, splits: tuple[Split, ...]) -> Evaluation:
        metrics = {**self.metrics, **({"mia_gradnorm": GradientNorm()} if self.gradient_norm else {})}
        return Evaluation(f"evaluate_{role}", model, splits, self.max_new_tokens, self.precision, metrics)
