"""Finds models on the Hugging Face hub or in folders, and puts each refusal in one clear line."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

lazy from huggingface_hub import errors, hf_hub_download, logging, model_info, try_to_load_from_cache

from runner.cache.keys import folder_digest
from runner.errors import RunError, one_line

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
OFFLINE_HINT = "without a network, give a folder as model.path"


@dataclass(frozen=True, kw_only=True)
class Model:
    """The settings of a plug-in that has a model of its own."""

    model: str = field(compare=False)
    revision: str | None = "main"
    content: str = ""  # what identifies the model in cache keys

    offline_hint: ClassVar[str]

    def pinned(self, memo: Path) -> Self:
        model, revision, content = pin(self.model, self.revision, memo, self.offline_hint, ["**/*"])
        if Path(model, ADAPTER_CONFIG).exists():
            raise RunError(f"'{model}' holds a PEFT adapter; merge it into its base model first")
        return replace(self, model=model, revision=revision, content=content)


@dataclass(frozen=True)
class Repository:
    """A pinned model's files: those in a folder, or those of one commit on the hub."""

    path: str
    commit: str | None

    @cached_property
    def sizes(self) -> dict[str, int]:
        """In bytes, by file name. It goes at most one subfolder deep."""
        return _sizes_on_hub(self.path, self.commit) if self.commit else _sizes_in(Path(self.path))

    def __contains__(self, name: str) -> bool:
        return name in self.sizes

    def is_here(self, name: str) -> bool:
        """Whether the file can be read without a download."""
        return not self.commit or isinstance(try_to_load_from_cache(self.path, name, revision=self.commit), str)

    def file(self, name: str) -> Path:
        if not self.commit:
            return Path(self.path, name)
        with explained(self.path, "model", OFFLINE_HINT):
            return Path(hf_hub_download(self.path, name, revision=self.commit))

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file."""
        with suppress(ValueError):
            if isinstance(content := json.loads(self.file(name).read_bytes()), dict):
                return content
        raise RunError(f"{name} of '{self.path}' is damaged: it does not hold a JSON object")


def _sizes_in(folder: Path) -> dict[str, int]:
    files = sorted(file for pattern in ("*", "*/*") for file in folder.glob(pattern) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}


@cache
def _sizes_on_hub(path: str, commit: str) -> dict[str, int]:
    try:
        files = model_info(path, revision=commit, files_metadata=True, timeout=10).siblings or []
    except Exception:  # offline, in any of the HTTP client's ways: the model is what has been downloaded of it
        with explained(path, "model", OFFLINE_HINT):
            return _sizes_in(_snapshot(path, commit))
    return {file.rfilename: file.size or 0 for file in files if file.rfilename.count("/") < 2}


def pin(
    path: str, revision: str | None, memo: Path, offline_hint: str, files: Iterable[str]
) -> tuple[str, str | None, str]:
    """A model's path, its commit if it is on the hub, and what identifies its content."""
    folder = Path(path).expanduser()
    if folder.is_dir():
        if not ((folder / CONFIG).exists() or (folder / ADAPTER_CONFIG).exists()):
            raise RunError(f"'{folder}' is not a Hugging Face model folder: it has no config.json")
        return str(folder.resolve()), None, folder_digest(folder, memo, files)

    with explained(path, "model", offline_hint):
        commit = _snapshot(path, revision).name
    return path, commit, f"{path}@{commit}"


def _snapshot(path: str, revision: str | None) -> Path:
    """The hub client's folder for this revision, which is named after its commit."""
    try:
        return Path(hf_hub_download(path, CONFIG, revision=revision)).parent
    except errors.EntryNotFoundError as error:
        unreachable = isinstance(error, errors.LocalEntryNotFoundError)  # then do not wait for the hub a second time
        with suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(path, ADAPTER_CONFIG, revision=revision, local_files_only=unreachable)).parent
        raise


@contextmanager
def explained(repository: str, kind: str, offline_hint: str) -> Iterator[None]:
    logging.set_verbosity_error()  # or each retry prints lines of its own
    try:
        yield
    except (OSError, ValueError, errors.StrictDataclassError) as error:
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
