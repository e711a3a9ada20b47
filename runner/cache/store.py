"""The cache's folders. An entry appears whole or not at all, even where file locks reach only one node."""

import logging
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any

from runner.cache import leases, manifest
from runner.core.files import locked, make_private, private_folder
from runner.errors import RunError

log = logging.getLogger(__name__)

NAME = re.compile(r"[\w-]+-[0-9a-f]{24}\b")
BUILDING = "partial"  # holds a folder NAME.ID for each attempt to build an entry
RESUME = "resume"  # the one subfolder of an unfinished attempt that the next attempt inherits
BUILDER = ".builder"  # an attempt's lease, in its folder


class InputChanged(RunError):
    """Raised by a build that has finished, but whose output may not be what its key stands for."""


@dataclass(frozen=True)
class Entry:
    root: Path
    name: str

    @classmethod
    def containing(cls, path: Path) -> list[Entry]:
        """The entry that this path lies in, if any, whichever cache it belongs to."""
        path = path.expanduser().resolve()
        folders = [folder for folder in (path, *path.parents) if NAME.fullmatch(folder.name)]
        return [cls(folder.parent, folder.name) for folder in folders if (folder.parent / "locks").is_dir()]

    @property
    def path(self) -> Path:
        return self.root / self.name

    @property
    def partial(self) -> Path:
        """A link to the newest attempt, for those who watch it."""
        return self.root / BUILDING / self.name

    @property
    def done(self) -> bool:
        """Whether it is there, with every file that its manifest lists."""
        return not manifest.damage(self.path)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """While this is held, no node can remove the entry."""
        with ExitStack() as stack:
            try:
                Store(self.root).create()
                self._lock("use").touch()
                stack.enter_context(leases.lease(self.root / "leases" / self.name))
            except OSError:
                if not self.path.is_dir():  # a finished entry serves even from a cache that we may only read
                    raise
            yield

    def ensure(self, build: Callable[[Path], Mapping[str, Any] | None]) -> bool:
        """Builds the entry unless it is done, and says whether it was. `build` may return facts for the manifest."""
        if self.done:
            return True
        # The lock only saves work. Nothing below relies on it.
        with self.in_use(), locked(self._lock("build"), waiting=f"Waiting for another job that builds {self.name}"):
            if not (damage := manifest.damage(self.path)):
                return True
            if self.path.exists():
                log.warning("%s is damaged (%s), so it is built again", self.name, damage)
            self._build(build)
        return False

    def _build(self, build: Callable[[Path], Mapping[str, Any] | None]) -> None:
        folder = self._new_attempt()
        try:
            with leases.lease(folder / BUILDER) as lease:
                self._inherit_snapshots(folder)
                self._point_at(folder)
                facts = build(folder)
                outputs = [path for path in sorted(folder.rglob("*")) if not path.is_relative_to(folder / RESUME)]
                manifest.write(folder, [path for path in outputs if path.is_file() and path != lease], facts or {})
                make_private(*outputs, folder / manifest.MANIFEST)
                if not lease.exists():  # so the folder was taken away, and made again by a later write
                    shutil.rmtree(folder)
                    raise RunError(f"another job took over {self.name} while this one stood still; run it again")
                self._publish(folder)
        except InputChanged as error:
            aside = folder.rename(self.root / f"changed-{self.name[:-24]}{uuid.uuid4().hex[:24]}")
            _tidy(aside)
            raise RunError(f"{error}. The finished output is kept in {aside}") from error
        except BaseException:
            _keep_only_snapshots(folder)
            raise
        finally:
            if not self.partial.exists():
                self.partial.unlink(missing_ok=True)
        _tidy(self.path)  # last, because deleting snapshots can take minutes

    def _new_attempt(self) -> Path:
        private_folder(folder := self._attempt_name())
        return folder

    def _inherit_snapshots(self, folder: Path) -> None:
        """Clears away the attempts whose builders are gone, and takes the snapshots of the newest."""
        for other in self._attempts():
            held, resumable = list(other.glob(f"{BUILDER}.*")), (other / RESUME).exists()
            if other == folder or not (held or resumable):  # without either, it is just starting
                continue
            if not any(map(leases.is_renewed if resumable else leases.may_be_held, held)):
                with suppress(FileNotFoundError):
                    # All of it, lease included: a builder that only seemed dead can then publish nothing.
                    taken = other.rename(self._attempt_name())
                    if resumable and not (folder / RESUME).exists():
                        (taken / RESUME).rename(folder / RESUME)
                    shutil.rmtree(taken, ignore_errors=True)

    def _point_at(self, folder: Path) -> None:
        with suppress(OSError):  # some file systems have no links, and only live curves need this one
            self.partial.unlink(missing_ok=True)
            self.partial.symlink_to(folder.name)

    def _publish(self, folder: Path) -> None:
        """The first rename wins, because a rename never replaces a folder that has files."""
        if self.path.exists() and not self.done:
            self._delete(self.path)
        try:
            folder.rename(self.path)
        except OSError:
            if not self.done:
                raise
            shutil.rmtree(folder)

    def remove(self) -> bool:
        """Deletes the entry and its unfinished attempts, unless a running job uses it. Returns whether it did."""
        if self.busy:
            return False
        if self.path.exists():
            hidden = self.path.rename(self._attempt_name())
            if self.busy:  # a job came just now, and may have seen a hit
                hidden.rename(self.path)
                return False
        if self.partial.is_symlink():
            self.partial.unlink()
        for folder in self._attempts():
            self._delete(folder)
        for lease in filterfalse(leases.may_be_held, self._leases()):  # of jobs that were killed
            lease.unlink(missing_ok=True)
        return True

    def _delete(self, folder: Path) -> None:
        """Renames first, so that a kill meanwhile leaves no half of a hit or of a snapshot."""
        with suppress(FileNotFoundError):
            doomed = self._new_attempt()
            try:
                folder.rename(doomed / "removed")
            finally:
                shutil.rmtree(doomed)

    @property
    def busy(self) -> bool:
        return any(map(leases.may_be_held, self._leases()))

    @property
    def size(self) -> int:
        files = (file for folder in (self.path, *self._attempts()) for file in folder.rglob("*"))
        return sum(file.stat().st_size for file in files if file.is_file())

    @property
    def last_used(self) -> float:
        paths = (self.path, self._lock("use"), *self._attempts())
        return max((path.stat().st_mtime for path in paths if path.exists()), default=0)

    def _attempt_name(self) -> Path:
        self.partial.parent.mkdir(exist_ok=True)
        return Path(f"{self.partial}.{uuid.uuid4().hex[:12]}")

    def _attempts(self) -> list[Path]:
        """The newest first."""
        found = {}
        for folder in self.partial.parent.glob(f"{self.name}*"):
            with suppress(FileNotFoundError):
                if not folder.is_symlink():
                    found[folder] = folder.stat().st_mtime
        return sorted(found, key=found.__getitem__, reverse=True)

    def _leases(self) -> Iterator[Path]:
        return (self.root / "leases").glob(f"{self.name}.*")

    def _lock(self, purpose: str) -> Path:
        return self.root / "locks" / f"{self.name}.{purpose}"


def _keep_only_snapshots(folder: Path) -> None:
    if not (folder / RESUME).exists():
        shutil.rmtree(folder, ignore_errors=True)
    for leftover in folder.glob("*"):
        if not leftover.is_dir():
            leftover.unlink(missing_ok=True)
        elif leftover.name != RESUME:
            shutil.rmtree(leftover, ignore_errors=True)


def _tidy(finished: Path) -> None:
    for lease in finished.glob(f"{BUILDER}.*"):
        lease.unlink(missing_ok=True)
    shutil.rmtree(finished / RESUME, ignore_errors=True)


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def under(cls, output_root: Path) -> Store:
        return cls(output_root.expanduser().resolve() / "cache")

    def create(self) -> None:
        """The mode is set only once, so that its owner can change it."""
        if not (self.root / "leases").exists():
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError):  # it is somebody else's
                make_private(self.root)
            (self.root / "leases").mkdir(exist_ok=True)

    @property
    def digests(self) -> Path:
        return self.root / "digests"

    def entry(self, kind: str, key: str) -> Entry:
        return Entry(self.root, f"{kind}-{key}")

    def entries(self) -> list[Entry]:
        """Finished or not, and with or without a manifest."""
        folders = [*self.root.glob("*"), *self.root.glob(f"{BUILDING}/*")]
        names = {name[0] for folder in folders if (name := NAME.match(folder.name))}
        return [Entry(self.root, name) for name in sorted(names)]
