"""The job that changes a model's weights in one go, with no training loop."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

lazy import torch

from runner.jobs.job import ModelJob, Texts
from runner.records import Example, Tokens
lazy from runner.lm.load import load_encoder, load_weights
lazy from runner.lm.model import LanguageModel
lazy from runner.lm.saving import copy_side_files, save_model
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group


class Edit(Protocol):
    def edit(self, model: LanguageModel, forget: list[Tokens], retain: list[Tokens]) -> None: ...


@dataclass(frozen=True)
class EditJob(ModelJob):
    """It runs in one process on every engine, so the result does not depend on the number of ranks."""

    edit: Edit
    forget: tuple[Example, ...]
    retain: tuple[Example, ...]

    @property
    def texts(self) -> Texts:
        return {"forget set": self.forget, "retain set": self.retain}

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        encode = load_encoder(self.start)
        forget, retain = ([row for example in rows for row in encode.whole(example)] for rows in self.texts.values())
        model = LanguageModel(load_weights(self.start, torch.float32).to(group.device), group.device)
        model.choose_route()
        self.edit.edit(model, forget, retain)
        save_model(model.model.cpu().state_dict(), model.model.config, self.start, folder)
        copy_side_files(self.start, folder)
