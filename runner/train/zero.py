"""The DeepSpeed engine: ZeRO stages 1 to 3.

DeepSpeed sees an fp32 model at either precision. Its own bf16 mode would round the target's
weights and rotary tables before the first step, so bf16 is autocast inside the model instead.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import deepspeed
import torch
from torch import Tensor
from torch.nn import Parameter
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from runner.lm.load import load_weights
from runner.lm.model import Forward, LanguageModel
from runner.ranks.engine import Engine
from runner.records import Checkpoint
from runner.train.backend import adamw
from runner.train.training import Recipe


class ZeroBackend:
    def __init__(self, recipe: Recipe, device: torch.device, engine: Engine) -> None:
        self._recipe, self._device, self._settings = recipe, device, engine
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # on CPU it would take minutes to compile
        deepspeed.init_distributed(torch.distributed.get_backend())

    def load(self, checkpoint: Checkpoint) -> Any:
        # While this object lives, transformers shards each weight for ZeRO-3 as it creates it.
        sharding = HfDeepSpeedConfig(self._config())
        try:
            return load_weights(checkpoint, torch.float32)
        finally:
            unset_hf_deepspeed_config()
            del sharding

    def frozen(self, model: LanguageModel) -> Forward:
        if self._settings.zero_stage < 3:
            return model.to(self._device)
        return deepspeed.initialize(model=model, config=self._config(trains=False))[0]

    def trainable(self, model: LanguageModel) -> Forward:
        self._engine = deepspeed.initialize(model=model, optimizer=adamw(model, self._recipe), config=self._config())[0]
        model.eval()
        return self._engine

    def step(self, losses: Iterable[Tensor], passes: int, learning_rate: float) -> float:
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.set_gradient_accumulation_boundary(passes == 1)
        for done, loss in enumerate(losses, start=1):
            # DeepSpeed averages over ranks, but the losses are shares of a sum.
            self._engine.backward(loss * self._settings.size)
            self._engine.step()
            self._engine.set_gradient_accumulation_boundary(done + 1 == passes)
        norm = self._engine.get_global_grad_norm()
        # DeepSpeed skips a step whose gradient is not finite, and reports a norm of -1 or none.
        return float("nan") if not self._engine.was_step_applied() or norm < 0 else float(norm)

    def whole(self, parameter: Parameter) -> AbstractContextManager[Any]:
        return deepspeed.zero.GatheredParameters([parameter])

    def save_state(self, folder: Path) -> None:
        self._engine.save_checkpoint(folder.parent, folder.name, save_latest=False, exclude_frozen_parameters=True)

    def load_state(self, folder: Path) -> None:
        if self._engine.load_checkpoint(folder.parent, folder.name, load_module_strict=False)[0] is None:
            raise FileNotFoundError(folder)

    def _config(self, trains: bool = True) -> dict[str, Any]:
        settings = self._settings
        offload = {"device": "cpu", "pin_memory": self._device.type == "cuda"}
        zero: dict[str, Any] = {"stage": settings.zero_stage}
        if settings.zero_stage == 3:
            zero["stage3_param_persistence_threshold"] = 0
        if self._device.type == "cpu":
            zero["reduce_bucket_size"] = 2**22  # the default allocates 2 GB
        if settings.offload_optimizer and trains:
            zero["offload_optimizer"] = offload
        if settings.offload_parameters:
            zero["offload_param"] = offload
        return {
            "train_micro_batch_size_per_gpu": settings.micro_batch,
            "gradient_accumulation_steps": 1,  # `step` says where each batch ends
            "gradient_clipping": self._recipe.clip,
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
        }
