"""The model being trained, on its engine: adapter, reference model, and the folder that it ends as."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer
lazy from peft import PeftModel

from runner.errors import RunError
from runner.lm.blocks import text_modules
from runner.lm.load import load_weights
from runner.lm.model import LanguageModel
from runner.lm.saving import save_model
from runner.ranks.engine import Engine
from runner.ranks.group import Group
from runner.records import Tokens
from runner.train.backend import Backend, TorchBackend
from runner.train.steered import SteeredModel
from runner.train.training import Training
lazy from runner.train.adapter import add_adapter
lazy from runner.train.zero import ZeroBackend


class Learner:
    def __init__(self, job: Training, group: Group, engine: Engine) -> None:
        self._job, self._group = job, group
        self.lockstep = bool(engine.zero_stage)  # DeepSpeed needs every rank to run the same passes
        self.backend = self._backend(engine)

        if not job.recipe.lora_rank and any(term.reference == "log_probs" for term in job.terms.values()):
            self._target = self._load().requires_grad_(False)
            self._reference = self.backend.frozen(self._target)
            self._target.choose_route(self._reference)

        self.model = self._load_steered() if job.block_terms else self._load()
        self._adapted = add_adapter(self.model, job.recipe, job.start.revision) if job.recipe.lora_rank else None
        if isinstance(self.model, SteeredModel):
            if self._adapted is None:
                self.model.train_in_full(self.backend.whole)
            else:
                self.model.as_target = self._adapted.disable_adapter
        if engine.gradient_checkpointing:
            _recompute_blocks(self.model)
        # Dropout stays off: its noise would depend on how rows fall into micro-batches.
        self.run = self.backend.trainable(self.model.eval())
        self.model.choose_route(self.run)

    @torch.no_grad()
    def target_states(self, rows: Sequence[Tokens]) -> Tensor:
        """Of the model as it was before training, at the positions that predict answer tokens."""
        if self._adapted is None:
            return self._reference(rows, read=torch.clone)
        with self._adapted.disable_adapter():
            return self.run(rows, read=torch.clone)

    @torch.no_grad()
    def target_log_probs(self, states: Tensor) -> Tensor:
        """No adapter is on the head, so with LoRA the model's own is the target's."""
        return (self._target if self._adapted is None else self.model).head(states).log_softmax(-1)

    @torch.no_grad()
    def checksums(self) -> list[int]:
        """Sums of the trainable weights' bit patterns, which notice the smallest change."""
        sums = []
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                with self.backend.whole(parameter):
                    sums.append(int(parameter.view(torch.int32).sum()))
        return sums

    def save(self, folder: Path) -> None:
        """Writes an ordinary fp32 model. With LoRA the adapter is merged in, and kept in `adapter/` too."""
        if self._adapted is None:
            weights = self._gather(self.model.model)
            if self._group.leader:
                save_model(weights, self.model.model.config, self._job.start, folder)
            return

        weights = self._gather(self._adapted, only_trained=True)
        if self._group.leader:
            self._adapted.save_pretrained(folder / "adapter", state_dict=weights, save_embedding_layers=False)
            base = load_weights(self._job.start, torch.float32)
            merged = PeftModel.from_pretrained(base, folder / "adapter", torch_device="cpu").merge_and_unload()
            save_model(merged.state_dict(), merged.config, self._job.start, folder)

    def _gather(self, model: torch.nn.Module, only_trained: bool = False) -> dict[str, Tensor]:
        """The state on rank 0's CPU, fetched a tensor at a time. Tied weights stay one tensor."""
        state = {
            name: value
            for name, value in model.state_dict(keep_vars=True).items()
            if value.requires_grad or not only_trained
        }
        copies = {}
        for value in {id(value): value for value in state.values()}.values():
            with self.backend.whole(value):
                copies[id(value)] = value.detach().to("cpu", copy=True) if self._group.leader else torch.empty(0)
        return {name: copies[id(value)] for name, value in state.items()}

    def _backend(self, engine: Engine) -> Backend:
        # Or DeepSpeed guesses, with a warning. Saving a model imports it on any engine.
        os.environ.setdefault("DS_ACCELERATOR", self._group.device.type)
        if not engine.zero_stage:
            return TorchBackend(self._job.recipe, self._group.device)
        return ZeroBackend(self._job.recipe, self._group.device, engine)

    def _load(self) -> LanguageModel:
        # DeepSpeed would apply weight decay to a vision tower, though no gradient reaches it.
        model = self.backend.load(self._job.start)
        for module in set(model.modules()) - set(text_modules(model).values()):
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        return LanguageModel(model, self._group.device, self._job.precision == "bf16")

    def _load_steered(self) -> SteeredModel:
        model = self.backend.load(self._job.start)
        trained = self._job.trained_blocks(model.config.get_text_config().num_hidden_layers)
        assert trained is not None
        return SteeredModel(model, self._group.device, self._job.precision == "bf16", trained)


def _recompute_blocks(model: torch.nn.Module) -> None:
    """transformers' own switch works only in training mode, which would turn dropout on."""
    blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    if not blocks:
        raise RunError("this architecture does not support engine.gradient_checkpointing")
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)
