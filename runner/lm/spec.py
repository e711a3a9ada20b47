"""The `model` settings, and pinning them to exact content without loading any weights."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from runner import hub, keys
from runner.errors import RunError
from runner.records import Checkpoint, PromptFormat

OFFLINE_HINT = "without a network, give a folder as model.path"


@dataclass(frozen=True)
class ModelSpec:
    path: str
    revision: str
    template: str | None
    system: str | None
    max_length: PositiveInt
    trust_remote_code: bool

    def __post_init__(self) -> None:
        if self.template is not None:
            before, _, after = self.template.partition("{question}")
            if "{answer}" in before or "{answer}" not in after:
                raise ValueError("template needs {question} and then {answer}")

    def resolve(self, memo: Path) -> Checkpoint:
        prompts = PromptFormat(self.template, self.system, self.max_length)
        folder = Path(self.path).expanduser()
        if folder.is_dir():
            if (folder / "adapter_config.json").exists():
                raise RunError(f"'{folder}' holds a PEFT adapter; merge it into its base model first")
            if not (folder / "config.json").exists():
                raise RunError(f"'{folder}' is not a Hugging Face model folder: it has no config.json")
            content = keys.folder_digest(folder, memo)
            return Checkpoint(str(folder.resolve()), content, prompts, None, self.trust_remote_code)

        from huggingface_hub import hf_hub_download

        with hub.explained(self.path, "model", OFFLINE_HINT):
            commit = Path(hf_hub_download(self.path, "config.json", revision=self.revision)).parent.name
        return Checkpoint(self.path, f"{self.path}@{commit}", prompts, commit, self.trust_remote_code)
