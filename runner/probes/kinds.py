"""The settings of the five probes. Each does its work in a separate module, which is imported only when it runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from runner import hub
from runner.errors import RunError, check_layer
from runner.lm.spec import ModelSpec
from runner.probes.probe import Evidence, Findings, Probe, Schedule
from runner.records import Checkpoint
lazy from runner.lm.load import load_config, load_encoder
lazy from runner.probes.activation import ActivationClassifier
lazy from runner.probes.classifying import assess
lazy from runner.probes.forget_data import detect
lazy from runner.probes.perplexity import compare
lazy from runner.probes.spectral import fingerprints
lazy from runner.probes.text import TextClassifier
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


@dataclass(frozen=True, kw_only=True)
class Perplexity(Probe):
    model: str = field(compare=False)
    judge: Checkpoint | None = None  # that model, once pinned

    def prepared(self, memo: Path) -> Self:
        return replace(self, judge=ModelSpec(self.model, "main", None, None, 1024, False).resolve(memo))

    def run(self, evidence: Evidence, group: Group, engine: Engine) -> Findings:
        assert self.judge
        return compare(self.judge, evidence, group, engine)


@dataclass(frozen=True, kw_only=True)
class Text(hub.Model, Schedule, Probe):
    finetune: bool

    compares_models = True
    offline_hint = "without a network, give a folder as probe.text.model"

    def prepared(self, memo: Path) -> Self:
        return self.pinned(memo)

    def examine(self, evidence: Evidence, group: Group) -> Findings:
        return assess(
            TextClassifier(self, self if self.finetune else None, evidence.seed, group.device), evidence, "Text"
        )


@dataclass(frozen=True, kw_only=True)
class Activation(Schedule, Probe):
    widths: tuple[PositiveInt, ...]
    dropout: Annotated[float, Field(ge=0, lt=1)]

    compares_models = True

    def check(self, models: Sequence[Checkpoint]) -> None:
        if len({load_config(model).get_text_config().hidden_size for model in models}) > 1:
            raise RunError("the activation probe needs an original, an unlearned model and a control of one width")

    def examine(self, evidence: Evidence, group: Group) -> Findings:
        classifier = ActivationClassifier(self.widths, self.dropout, self, evidence.seed, group.device)
        return assess(classifier, evidence, "Pre-logit activations")


@dataclass(frozen=True, kw_only=True)
class Spectral(Probe):
    layers: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None
    vectors: PositiveInt

    def check(self, models: Sequence[Checkpoint]) -> None:
        configs = [load_config(model).get_text_config() for model in models]
        if len({(config.model_type, config.num_hidden_layers, config.hidden_size) for config in configs}) > 1:
            raise RunError("the spectral probe compares layer with layer, so the models need one architecture and size")
        check_layer(max(self.layers or [0]), configs[0].num_hidden_layers)

    def examine(self, evidence: Evidence, group: Group) -> Findings:
        return fingerprints(evidence, self.layers, self.vectors)


@dataclass(frozen=True, kw_only=True)
class ForgetData(Probe):
    def check(self, models: Sequence[Checkpoint]) -> None:
        def tokens(model: Checkpoint) -> object:
            return load_encoder(model).tokenizer.get_vocab(), load_config(model).get_text_config().vocab_size

        for other in models[1:]:
            if tokens(other) != tokens(models[0]):
                raise RunError(
                    f"the forget_data probe compares token distributions, and '{models[0].path}' and '{other.path}' "
                    "have different tokenizers"
                )

    def examine(self, evidence: Evidence, group: Group) -> Findings:
        return detect(evidence)
