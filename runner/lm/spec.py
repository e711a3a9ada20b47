"""The `model` settings, and pinning them to exact content without loading any weights."""

from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import InstanceOf, PositiveInt

from runner import hub
from runner.records import Checkpoint, Conventions, PromptFormat

OFFLINE_HINT = "without a network, give a folder as model.path"
LOADED_FILES = ("*", "additional_chat_templates/*")  # transformers reads no other subfolder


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
        path, commit, content = hub.pin(self.path, self.revision, memo, OFFLINE_HINT, LOADED_FILES)
        prompts = PromptFormat(self.template, self.system, self.max_length, self.conventions)
        other = (
            replace(self, path=self.tokenizer, revision="main", tokenizer=None).resolve(memo)
            if self.tokenizer
            else None
        )
        return Checkpoint(path, content, prompts, commit, self.trust_remote_code, other)
