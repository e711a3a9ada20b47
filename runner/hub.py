"""Finds models on the Hugging Face hub or in folders, and puts each refusal in one clear line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Self

lazy from huggingface_hub import errors, hf_hub_download, logging

from runner.errors import RunError, one_line
from runner.keys import folder_digest


@dataclass(frozen=True, kw_only=True)
class Model:
    """The settings of a plug-in that has a model of its own."""

    model: str = field(compare=False)
    revision: str | None = "main"
    content: str = ""  # what identifies the model in cache keys

    offline_hint: ClassVar[str]

    def pinned(self, memo: Path) -> Self:
        model, revision, content = pin(self.model, self.revision, memo, self.offline_hint, ["**/*"])
        return replace(self, model=model, revision=revision, content=content)


def pin(
    path: str, revision: str | None, memo: Path, offline_hint: str, files: Iterable[str]
) -> tuple[str, str | None, str]:
    """A model's path, its commit if it is on the hub, and what identifies its content."""
    folder = Path(path).expanduser()
    if folder.is_dir():
        if (folder / "adapter_config.json").exists():
            raise RunError(f"'{folder}' holds a PEFT adapter; merge it into its base model first")
        if not (folder / "config.json").exists():
            raise RunError(f"'{folder}' is not a Hugging Face model folder: it has no config.json")
        return str(folder.resolve()), None, folder_digest(folder, memo, files)

    with explained(path, "model", offline_hint):
        commit = Path(hf_hub_download(path, "config.json", revision=revision)).parent.name
    return path, commit, f"{path}@{commit}"


@contextmanager
def explained(repository: str, kind: str, offline_hint: str) -> Iterator[None]:
    logging.set_verbosity_error()  # or each retry prints lines of its own
    try:
        yield
    except (OSError, ValueError) as error:
        chain: list[BaseException] = [error]
        while chain[-1].__cause__:
            chain.append(chain[-1].__cause__)
        if any(isinstance(link, errors.GatedRepoError) for link in chain):
            cause = "it is gated; ask for access on its hub page, then run `hf auth login`"
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            cause = "there is no such folder or hub repository; for a private one, run `hf auth login`"
        elif isinstance(error, errors.LocalEntryNotFoundError | ConnectionError):
            cause = f"the hub is unreachable or refused it ({one_line(chain[-1])}); {offline_hint}"
        else:
            cause = one_line(error)
        raise RunError(f"cannot load {kind} '{repository}': {cause}") from error
