"""The cache of stage outputs. An entry is built once, and appears whole or not at all."""

import fcntl
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from runner.files import locked

BUILDING = "partial"
RESUME = "resume"  # the one subfolder of an unfinished entry that the next attempt inherits


@dataclass(frozen=True)
class Entry:
    root: Path
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def partial(self) -> Path:
        return self.root / BUILDING / self.name

    @property
    def done(self) -> bool:
        return self.path.is_dir()

    def in_use(self) -> AbstractContextManager[None]:
        """While this is held, the entry cannot be removed."""
        return locked(self._lock("use"), fcntl.LOCK_SH)

    def ensure(self, build: Callable[[Path], None]) -> bool:
        """Builds the entry unless it exists. Returns whether it came from the cache."""
        if not self.done:
            with locked(self._lock("build"), waiting=f"Waiting for another job that is building {self.name}"):
                if not self.done:
                    self._build(build)
                    return False
        self._lock("use").touch()
        return True

    def _build(self, build: Callable[[Path], None]) -> None:
        self._clear_partial()
        self.partial.mkdir(parents=True, exist_ok=True)
        try:
            build(self.partial)
        except BaseException:
            self._clear_partial()
            raise
        self.partial.rename(self.path)  # first, because deleting snapshots can take minutes
        shutil.rmtree(self.path / RESUME, ignore_errors=True)

    def _clear_partial(self) -> None:
        if not (self.partial / RESUME).exists():
            shutil.rmtree(self.partial, ignore_errors=True)
        for leftover in self.partial.glob("*"):
            if leftover.is_file():
                leftover.unlink()
            elif leftover.name != RESUME:
                shutil.rmtree(leftover)

    def remove(self) -> bool:
        """Deletes the entry, unless a running job uses it. Returns whether it did."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._lock("use"), fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                return False
            # Renamed first, so that a kill during the deletion leaves no half of a hit or of a snapshot.
            doomed = self.root / BUILDING / f"removed-{self.name}"
            doomed.parent.mkdir(exist_ok=True)
            shutil.rmtree(doomed, ignore_errors=True)
            for folder in (self.partial, self.path):
                if folder.exists():
                    shutil.rmtree(folder.rename(doomed))
        return True

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self._folder.rglob("*") if file.is_file())

    @property
    def last_used(self) -> float:
        return max(path.stat().st_mtime for path in (self._folder, self._lock("use")) if path.exists())

    @property
    def _folder(self) -> Path:
        return self.path if self.done else self.partial

    def _lock(self, purpose: str) -> Path:
        return self.root / "locks" / f"{self.name}.{purpose}"


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def under(cls, output_root: Path) -> Store:
        return cls(output_root.expanduser().resolve() / "cache")

    @property
    def digests(self) -> Path:
        return self.root / "digests"

    def entry(self, kind: str, key: str) -> Entry:
        return Entry(self.root, f"{kind}-{key}")

    def holding(self, path: Path) -> list[Entry]:
        """The entry that this path lies in, if any."""
        return [Entry(self.root, path.relative_to(self.root).parts[0])] if self.root in path.parents else []

    def entries(self) -> list[Entry]:
        pattern = "*-" + "[0-9a-f]" * 24
        folders = [*self.root.glob(pattern), *self.root.glob(f"{BUILDING}/{pattern}")]
        return [Entry(self.root, name) for name in sorted({folder.name for folder in folders})]
