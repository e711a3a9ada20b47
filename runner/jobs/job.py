"""What every piece of heavy work provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from runner.jobs.result import Result
from runner.records import Checkpoint, Example
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

Texts = Mapping[str, tuple[Example, ...]]  # by a name that users know, such as "forget set"


@dataclass(frozen=True)
class Job:
    """Its fields hold all that decides its output. With its code, they make its cache key."""

    label: str = field(compare=False)  # the name of its stage

    needs_ranks: ClassVar[bool] = False  # whether `run` is called on every rank, or once in the main process
    listed: ClassVar[bool] = True  # false for light work that needs no model, which is cached but shown as no stage

    @property
    def texts(self) -> Texts:
        """The rows that it will tokenise. All of them are checked before any weights load."""
        return {}

    def check(self, given: Mapping[str, Checkpoint]) -> None:
        """Raises a `RunError` if it cannot work. `given` has the models that exist before any training, by role."""

    def describe(self, given: Mapping[str, Checkpoint]) -> str:
        """A few words on its size, for a dry run."""
        return ""

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        """Writes its output into `folder`. With several ranks, only the leader writes."""
        raise NotImplementedError

    def read(self, folder: Path) -> Any:
        """Its output, for a later step."""
        return folder

    def add_to(self, result: Result, folder: Path) -> None:
        """Adds its metrics, files and notes to the run's result, whether it was built or found in the cache."""


@dataclass(frozen=True)
class ModelJob(Job):
    """Makes a model from `start`. Its folder is a Hugging Face model folder."""

    start: Checkpoint

    def read(self, folder: Path) -> Checkpoint:
        """Reads no file: the folder's name is the job's key, and so identifies the model."""
        return Checkpoint(str(folder), folder.name, self.start.format, trust_remote_code=self.start.trust_remote_code)
