"""What the loop needs from an engine, and the engine that is plain torch in one process."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import Parameter

from runner.lm.load import load_weights
from runner.lm.model import Forward, LanguageModel
from runner.records import Checkpoint
from runner.train.training import Recipe


class Backend(Protocol):
    def load(self, checkpoint: Checkpoint) -> Any:
        """The fp32 model, placed as this engine wants it."""

    def frozen(self, model: LanguageModel) -> Forward:
        """A model that only runs forward."""

    def trainable(self, model: LanguageModel) -> Forward:
        """The model that `step` updates."""

    def step(self, losses: Iterable[Tensor], passes: int, learning_rate: float) -> float:
        """One update from the sum of all ranks' losses. Returns the gradient norm before clipping."""

    @property
    def weight_shards(self) -> Sequence[Tensor]:
        """This rank's part of the fp32 trainable weights. No value is on two ranks."""

    def gradient(self, losses: Iterable[Tensor], passes: int) -> list[Tensor]:
        """The gradient of the sum of all ranks' losses, for each of `weight_shards`. It changes no weight."""

    def step_along(self, gradient: Sequence[Tensor], learning_rate: float) -> None:
        """One update from this gradient, which is not clipped."""

    def publish_weights(self) -> None:
        """Makes the model on every rank use what was written into `weight_shards`."""

    def whole(self, parameter: Parameter) -> AbstractContextManager[Any]:
        """While this is held on every rank, the parameter has all of its values."""

    def save_state(self, folder: Path) -> None: ...

    def load_state(self, folder: Path) -> None: ...


def adamw(model: torch.nn.Module, recipe: Recipe) -> torch.optim.AdamW:
    """Biases and norm gains do not decay."""
    groups: dict[float, list[Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            matrix = len(getattr(parameter, "ds_shape", parameter.shape)) > 1  # a ZeRO-3 shard has lost its shape
            groups.setdefault(recipe.weight_decay if matrix else 0.0, []).append(parameter)
    return torch.optim.AdamW(
        [{"params": members, "weight_decay": decay} for decay, members in groups.items()], lr=recipe.lr, fused=True
    )


def set_learning_rate(optimizer: torch.optim.Optimizer, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate


class TorchBackend:
    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, self._device = recipe, device

    def load(self, checkpoint: Checkpoint) -> Any:
        return load_weights(checkpoint, torch.float32)

    def frozen(self, model: LanguageModel) -> Forward:
        return model.to(self._device)

    def trainable(self, model: LanguageModel) -> Forward:
        self._optimizer = adamw(model.to(self._device), self._recipe)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        return model

    def step(self, losses: Iterable[Tensor], passes: int, learning_rate: float) -> float:
        for loss in losses:
            loss.backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        if 0 < self._recipe.clip < norm:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self._recipe.clip, norm)
        self._update(learning_rate)
        return norm.item()

    @property
    def weight_shards(self) -> Sequence[Tensor]:
        return self._parameters

    def gradient(self, losses: Iterable[Tensor], passes: int) -> list[Tensor]:
        for loss in losses:
            loss.backward()
        gradient = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        self._optimizer.zero_grad()
        return gradient

    def step_along(self, gradient: Sequence[Tensor], learning_rate: float) -> None:
        for parameter, values in zip(self._parameters, gradient, strict=True):
            parameter.grad = values
        self._update(learning_rate)

    def publish_weights(self) -> None:
        """In one process, the shards are the model's parameters themselves."""

    def whole(self, parameter: Parameter) -> AbstractContextManager[Any]:
        return nullcontext()

    def save_state(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        torch.save({"weights": self._parameters, "optimizer": self._optimizer.state_dict()}, folder / "state.pt")

    @torch.no_grad()
    def load_state(self, folder: Path) -> None:
        state = torch.load(folder / "state.pt", map_location="cpu", weights_only=True)
        for parameter, saved in zip(self._parameters, state["weights"], strict=True):
            parameter.copy_(saved)
        self._optimizer.load_state_dict(state["optimizer"])

    def _update(self, learning_rate: float) -> None:
        set_learning_rate(self._optimizer, learning_rate)
        self._optimizer.step()
        self._optimizer.zero_grad()
