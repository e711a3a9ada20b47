"""Periodic snapshots of weights and optimizer, from which a killed job goes on."""

import json
import logging
import shutil
import time
from pathlib import Path

import torch

from runner.core.files import write_json
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.train.backend import Backend

log = logging.getLogger(__name__)

Curves = list[dict[str, float]]


class Snapshots:
    def __init__(self, folder: Path, backend: Backend, group: Group, engine: Engine) -> None:
        self._folder, self._backend, self._group = folder, backend, group
        self._pointer = folder / "latest.json"
        # Optimizer shards fit only the layout that wrote them.
        self._layout = f"zero{engine.zero_stage}x{engine.size}"
        self._interval = engine.checkpoint_minutes * 60
        self._saved_at = time.monotonic()

    def restore(self) -> Curves:
        """Loads the last snapshot and returns its curves; none if training starts from the beginning."""
        if not self._pointer.exists():
            return []
        latest = json.loads(self._pointer.read_text())
        if latest["layout"] != self._layout:
            log.warning("The snapshot of this stage is from another engine or rank count, so it starts again")
            return []
        self._backend.load_state(self._folder / latest["name"])
        log.info("Resuming after step %d", latest["curves"][-1]["step"])
        return latest["curves"]

    def save_if_due(self, curves: Curves) -> None:
        due = time.monotonic() - self._saved_at >= self._interval
        if not self._on_any_rank(due):
            return
        name = f"{self._layout}-step{curves[-1]['step']}"
        self._backend.save_state(self._folder / name)
        self._group.wait_for_all()  # every shard is written before the pointer moves
        if self._group.leader:
            write_json(self._pointer, {"layout": self._layout, "name": name, "curves": curves})
            for older in self._folder.glob("zero*-step*"):
                if older.name != name:
                    shutil.rmtree(older)
        self._saved_at = time.monotonic()

    def _on_any_rank(self, flag: bool) -> bool:
        return bool(self._group.sum(torch.tensor([float(flag)], device=self._group.device)))
