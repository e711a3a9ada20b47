"""The `model` settings, and pinning them to exact content without loading any weights."""

from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import InstanceOf, PositiveInt

from runner import hub
from runner.errors import RunError
from runner.lm.contents import PINNED_FILES, has_tokenizer, has_weights, repository
from runner.records import Checkpoint, Conventions, PromptFormat


@dataclass(frozen=True)
class ModelSpec:
    path: str
    revision: str
    template: str | None
    system: str | None
    max_length: PositiveInt
    trust_remote_code: bool
    tokenizer: str | None = None
    conventions: InstanceOf[Conventions] | None = None

    def __post_init__(self) -> None:
        if self.template is not None:
            before, _, after = self.template.partition("{question}")
            if "{answer}" in before or "{answer}" not in after:
                raise ValueError("template needs {question} and then {answer}")

    def resolve(self, memo: Path) -> Checkpoint:
        model = self._with_base(self._pin(self.path, self.revision, memo), memo)
        if not self.tokenizer:
            return model
        other = self._with_base(self._pin(self.tokenizer, "main", memo), memo)
        return replace(model, tokenizer=other.tokenizer or other)

    def _pin(self, path: str, revision: str, memo: Path) -> Checkpoint:
        path, commit, content = hub.pin(path, revision, memo, hub.OFFLINE_HINT, PINNED_FILES)
        prompts = PromptFormat(self.template, self.system, self.max_length, self.conventions)
        return Checkpoint(path, content, prompts, commit, self.trust_remote_code)

    def _with_base(self, model: Checkpoint, memo: Path) -> Checkpoint:
        """Pins the base model too, if this is an adapter."""
        files = repository(model)
        if hub.ADAPTER_CONFIG not in files:
            return model
        if has_weights(files):
            raise RunError(
                f"'{model.path}' holds both a whole model and a PEFT adapter, which may be merged into it already; "
                "give a folder that has only one of them"
            )
        settings = files.settings(hub.ADAPTER_CONFIG)
        advice = f"set base_model_name_or_path in its {hub.ADAPTER_CONFIG} to a whole model's folder or hub id"
        if not (name := settings.get("base_model_name_or_path")):
            raise RunError(f"the adapter '{model.path}' names no base model; {advice}")
        try:
            base = self._pin(name, settings.get("revision") or "main", memo)
        except RunError as error:
            raise RunError(f"the adapter '{model.path}' needs its base model: {error}; {advice}") from error
        if hub.ADAPTER_CONFIG in repository(base):
            raise RunError(f"the base of the adapter '{model.path}' is an adapter too; {advice}")
        tokenizer = None if has_tokenizer(files) else base
        return replace(model, content=f"{model.content}+{base.content}", base=base, tokenizer=tokenizer)
