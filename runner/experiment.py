"""The root schema: a composed config as a typed, checked `Experiment`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from hydra.utils import get_class
from pydantic import InstanceOf, PositiveInt, TypeAdapter, ValidationError

from runner.attacks.attack import Attack
from runner.data.source import Dataset
from runner.errors import RunError, one_line
from runner.evaluate.harness import Harness
from runner.lm.spec import ModelSpec
from runner.losses.dpo import AltPO
from runner.losses.scope import Scope
from runner.losses.term import Term
from runner.metrics.membership import GradientNorm
from runner.metrics.metric import Metric
from runner.poison.attack import Poison, Templates
from runner.poison.defence import Defence
from runner.probes.probe import Probe
from runner.probes.prompts import Detection
from runner.ranks.engine import Engine
from runner.records import Precision
from runner.retrieval.selection import Retrieval
from runner.tracking import WandbSpec
from runner.train.job import Recipe
from runner.train.matching import Matching

Schema = TypeVar("Schema")


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, InstanceOf[Metric]]
    max_new_tokens: PositiveInt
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

    @property
    def all_metrics(self) -> dict[str, Metric]:
        return {**self.metrics, **({"mia_gradnorm": GradientNorm()} if self.gradient_norm else {})}


@dataclass(frozen=True)
class Experiment:
    name: str
    model: ModelSpec
    dataset: InstanceOf[Dataset]
    method: Mapping[str, InstanceOf[Term]]
    retrieval: Retrieval
    poison: Poison
    scope: Scope
    finetune: Recipe
    unlearn: Recipe
    defence: Defence  # after `unlearn`, whose rate it takes, so that an error names that one
    matched: Matching
    attack: Mapping[str, InstanceOf[Attack]]
    evaluate: Evaluation
    protocol: str
    probe: Mapping[str, InstanceOf[Probe]]
    detect: Detection
    engine: Engine
    wandb: WandbSpec
    precision: Precision
    seed: int
    until: Literal["finetune", "index", "retrieve", "poison", "unlearn", "attack", "evaluate", "detect"]
    dry_run: Literal["config"] | bool
    data_root: Path | None
    output_root: Path

    def __post_init__(self) -> None:
        if "scope" in self.method:
            raise ValueError(
                "a method's term cannot be called 'scope', which is the name of the one that scope.weight adds"
            )
        if self.method and not any(term.weight for term in self.method.values()):
            raise ValueError("every term of the method has weight 0")
        if self.method and not self.unlearn.epochs:
            raise ValueError("unlearn.epochs is 0; to evaluate without unlearning, use method=none")
        if self.method and self.detect.unlearned_model:
            raise ValueError("detect.unlearned_model takes the place of unlearning, so it needs method=none")
        if self.probe and not (self.method or self.detect.unlearned_model):
            raise ValueError("a probe needs an unlearned model: choose a method, or set detect.unlearned_model")
        if self.matched.share and self.defence.repair_epochs:
            raise ValueError(
                "repair changes the model after its utility was matched: use matched.share or defence=repair"
            )
        retriever = self.retrieval.retriever
        if self.until == "index" and not (retriever and retriever.sketch):
            raise ValueError("until=index needs a retriever that uses gradients, such as retrieval=raslik")
        if self.until == "retrieve" and not retriever:
            raise ValueError("until=retrieve needs a retriever, such as retrieval=raslik")
        if self.until == "poison" and not (self.method and self.poison.active):
            raise ValueError("until=poison needs a method and an attack, such as poison=please")
        retains = self.method and any(term.data == "retain" for term in self.terms.values())
        if retriever and self.retrieval.retain_size == 0 and retains and self.until not in ("index", "retrieve"):
            raise ValueError("retrieval.retain_size is 0, and this method needs a retain set")
        if self.evaluate.trains_retained and not self.finetune.epochs:
            raise ValueError(
                "forget quality needs a retained model, and finetune.epochs=0 trains none: "
                "set evaluate.retained_model or evaluate.retained_log, or evaluate.forget_quality=false"
            )

    @property
    def roles(self) -> list[str]:
        """The models that the experiment is about."""
        wanted = {
            "target": True,
            "retained": self.evaluate.trains_retained or self.evaluate.retained_model,
            "unlearned": self.method or self.detect.unlearned_model,
        }
        return [role for role, present in wanted.items() if present]

    @property
    def altpo(self) -> AltPO | None:
        return next((term for term in self.terms.values() if isinstance(term, AltPO)), None)

    @property
    def terms(self) -> dict[str, Term]:
        return {name: term for name, term in {**self.method, "scope": self.scope}.items() if term.weight}


def parse(config: Mapping[str, Any]) -> Experiment:
    return _validate(Experiment, _build_plugins(config, ()), ())


def _build_plugins(node: Any, path: tuple[str, ...]) -> Any:
    """Replaces each mapping that has a `_target_` with that dataclass, its fields checked."""
    if not isinstance(node, Mapping):
        return node
    fields = {name: _build_plugins(value, (*path, name)) for name, value in node.items()}
    if "_target_" not in fields:
        return fields
    target = fields.pop("_target_")
    try:
        plugin = get_class(target)
    except (ImportError, ValueError) as error:
        raise RunError(
            f"{'.'.join(path)}: cannot import the class {target}: {one_line(error.__cause__ or error)}"
        ) from error
    if not hasattr(plugin, "__dataclass_fields__"):
        raise RunError(f"{'.'.join(path)}: {target} must be a dataclass, so that its settings can enter cache keys")
    return _validate(plugin, fields, path)


def _validate[Schema](schema: type[Schema], fields: Mapping[str, Any], path: tuple[str, ...]) -> Schema:
    try:
        return TypeAdapter(schema).validate_python(fields, extra="forbid")
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and is the more useful of the two.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "unexpected_keyword_argument")
        where = ".".join(str(part) for part in (*path, *problem["loc"]) if "[" not in str(part))
        if problem["type"] == "unexpected_keyword_argument":
            raise RunError(f"unknown key '{where}'") from error
        if problem["type"] == "value_error":
            raise RunError(f"{where}: {problem['ctx']['error']}".removeprefix(": ")) from error
        given = "" if problem["type"] == "missing" else f", not {problem['input']!r}"
        raise RunError(f"{where}: {problem['msg']}{given}") from error
