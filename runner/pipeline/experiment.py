"""The root schema: a composed config as a typed, checked `Experiment`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import InstanceOf

from runner.attacks.attack import Attack
from runner.data.source import Dataset
from runner.evaluate.settings import EvaluationSettings
from runner.jobs.run import Stage
from runner.lm.spec import ModelSpec
from runner.losses.dpo import AltPO
from runner.losses.scope import Scope
from runner.losses.term import Term
from runner.methods.altpo import WithAlternatives
from runner.methods.defences import Defence, Filtered, Repaired
from runner.methods.loss_sum import LossSum
from runner.methods.matching import Matched, Matching
from runner.methods.method import Method
from runner.probes.probe import Probe
from runner.probes.prompts import Detection
from runner.ranks.engine import Engine
from runner.records import Precision
from runner.request.poison import Poison
from runner.results.tracking import WandbSpec
from runner.retrieval.selection import Retrieval
from runner.train.rule import UpdateRule
from runner.train.training import Recipe

Step = Literal["finetune", "index", "retrieve", "poison", "unlearn", "attack", "evaluate", "detect"]


@dataclass(frozen=True)
class Experiment:
    name: str
    model: ModelSpec
    dataset: InstanceOf[Dataset]
    method: Any  # a `Method`, or a mapping of loss terms that may hold an update rule too
    retrieval: Retrieval
    poison: Poison
    scope: Scope
    finetune: Recipe
    unlearn: Recipe
    defence: Defence  # after `unlearn`, whose rate it takes, so that an error names that one
    matched: Matching
    attack: Mapping[str, InstanceOf[Attack]]
    evaluate: EvaluationSettings
    protocol: str
    probe: Mapping[str, InstanceOf[Probe]]
    detect: Detection
    engine: Engine
    wandb: WandbSpec
    precision: Precision
    seed: int
    stage: Mapping[str, InstanceOf[Stage]]
    export: Path | None
    ship_dtype: Literal["input", "fp32"]
    until: Step
    dry_run: Literal["config"] | bool
    data_root: Path | None
    output_root: Path

    def __post_init__(self) -> None:
        self._check_method()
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
        if self.stage and self.until != "detect":
            raise ValueError("your own stages come last, so they cannot run with until=")
        if self.export and not self.includes("unlearn" if self.method else "finetune"):
            raise ValueError(
                "export needs a model that this run trains: choose a method, and an until= that reaches it"
            )
        if self.evaluate.trains_retained and not self.finetune.epochs:
            raise ValueError(
                "forget quality needs a retained model, and finetune.epochs=0 trains none: "
                "set evaluate.retained_model or evaluate.retained_log, or evaluate.forget_quality=false"
            )

    def _check_method(self) -> None:
        if isinstance(self.method, Method):
            if self.scope.weight or self.matched.share:
                raise ValueError("scope.weight and matched.share work only with a method that is a sum of loss terms")
            return
        if not isinstance(self.method, Mapping):
            raise ValueError("method must be a subclass of Method, or a mapping of loss terms")
        for name, part in self.method.items():
            if not isinstance(part, UpdateRule if name == "rule" else Term):
                raise ValueError(f"method.{name} must be {'an UpdateRule' if name == 'rule' else 'a loss Term'}")
        if "scope" in self.method:
            raise ValueError(
                "a method's term cannot be called 'scope', which is the name of the one that scope.weight adds"
            )
        if self.method and not any(getattr(term, "weight", 0) for term in self.method.values()):
            raise ValueError("every term of the method has weight 0")
        if self.method and not self.unlearn.epochs:
            raise ValueError("unlearn.epochs is 0; to evaluate without unlearning, use method=none")

    @property
    def steps(self) -> list[str]:
        """Those that the settings ask for, up to `until`."""
        retriever = self.retrieval.retriever
        wanted = {
            "finetune": self.finetune.epochs,
            "index": retriever and retriever.sketch,
            "retrieve": retriever,
            "poison": self.method and self.poison.active,
            "unlearn": self.method,
            "attack": self.attack,
            "evaluate": True,
            "detect": self.probe,
        }
        reached = list(wanted)[: list(wanted).index(self.until) + 1]
        return [step for step in reached if wanted[step]]

    def includes(self, step: str) -> bool:
        return step in self.steps

    @property
    def data_folder(self) -> Path | None:
        return self.data_root and self.data_root.expanduser()

    @property
    def terms(self) -> dict[str, Term]:
        """The loss terms that take part. One with weight 0 does only if its weight can rise."""
        parts = {} if isinstance(self.method, Method) else {**self.method, "scope": self.scope}
        return {
            name: term
            for name, term in parts.items()
            if isinstance(term, Term) and (term.weight or type(term).next_weight is not Term.next_weight)
        }

    @property
    def unlearning(self) -> Method:
        """The method, inside whatever the other settings wrap around it."""
        method, defence = self.method, self.defence
        if not isinstance(method, Method):
            parts = {"terms": self.terms, "recipe": self.unlearn, "rule": method.get("rule", UpdateRule())}
            method = Matched(matching=self.matched, **parts) if self.matched.share else LossSum(**parts)
        if altpo := next((term for term in self.terms.values() if isinstance(term, AltPO)), None):
            method = WithAlternatives(method=method, term=altpo)
        if defence.repair_epochs:
            recipe = replace(self.unlearn, epochs=defence.repair_epochs, lr=defence.repair_lr)
            method = Repaired(method=method, recipe=replace(recipe, warmup_epochs=0, max_steps=None))
        if defence.drop_share:
            method = Filtered(method=method, share=defence.drop_share, precision=self.evaluate.precision)
        return method
