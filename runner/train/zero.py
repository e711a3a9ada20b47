"""The DeepSpeed engine: ZeRO stages 1 to 3.

DeepSpeed sees an fp32 model at either precision. Its own bf16 mode would round the target's
weights and rotary tables before the first step, so bf16 is autocast inside the model instead.

DeepSpeed has no public way to read a gradient without applying it, or to apply one that was computed elsewhere.
Update rules need both, so the methods from `weight_shards` to `publish_weights` use its optimizer's internals.
"""

import math
from collections.abc import Iterable, Sequence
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
from runner.train.backend import adamw, set_learning_rate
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
        set_learning_rate(self._engine.optimizer, learning_rate)
        self._run_batch(losses, passes)
        norm = self._engine.get_global_grad_norm()
        # DeepSpeed skips a step whose gradient is not finite, and reports a norm of -1 or none.
        return math.nan if not self._engine.was_step_applied() or norm < 0 else float(norm)

    @property
    def weight_shards(self) -> Sequence[Tensor]:
        zero = self._engine.optimizer
        if self._settings.zero_stage == 3:
            return zero.fp32_partitioned_groups_flat
        return zero.single_partition_of_fp32_groups

    def gradient(self, losses: Iterable[Tensor], passes: int) -> list[Tensor]:
        """Runs an ordinary step without clipping, in which each shard's gradient is copied and not applied.

        DeepSpeed thus sums the gradient over passes and ranks, and clears its buffers, as it always does.
        """
        zero, shards = self._engine.optimizer, self.weight_shards
        copies: dict[int, Tensor] = {}

        def copy_gradient(index: int) -> None:
            gradient = shards[index].grad
            assert gradient is not None
            copies[index] = gradient.clone()

        zero._optimizer_step, zero.clip_grad = copy_gradient, 0.0
        self._run_batch(losses, passes)
        del zero._optimizer_step  # uncovers the class's method again
        zero.clip_grad = self._recipe.clip
        if not self._engine.was_step_applied():  # the gradient is not finite
            return [torch.full_like(shard, math.nan) for shard in shards]
        return [copies[index] for index in range(len(shards))]

    def step_along(self, gradient: Sequence[Tensor], learning_rate: float) -> None:
        zero = self._engine.optimizer
        set_learning_rate(zero, learning_rate)
        for index, (shard, values) in enumerate(zip(self.weight_shards, gradient, strict=True)):
            buffer, shard.grad = shard.grad, values  # with offloading, DeepSpeed keeps a buffer of its own there
            zero._optimizer_step(index)
            shard.grad = buffer
        self.publish_weights()

    def publish_weights(self) -> None:
        zero = self._engine.optimizer
        if self._settings.zero_stage < 3:
            zero.update_lp_params()
            return
        zero.empty_partition_cache()  # a weight that is still gathered from an earlier pass would keep its old values
        for index in range(len(self.weight_shards)):
            zero._reassign_or_swap_out_partitioned_parameters(index)

    def whole(self, parameter: Parameter) -> AbstractContextManager[Any]:
        return deepspeed.zero.GatheredParameters([parameter])

    def save_state(self, folder: Path) -> None:
        self._engine.save_checkpoint(folder.parent, folder.name, save_latest=False, exclude_frozen_parameters=True)

    def load_state(self, folder: Path) -> None:
        if self._engine.load_checkpoint(folder.parent, folder.name, load_module_strict=False)[0] is None:
            raise FileNotFoundError(folder)

    def _run_batch(self, losses: Iterable[Tensor], passes: int) -> None:
        """The number of passes varies from batch to batch, so DeepSpeed is told before each whether it is the last."""
        self._engine.set_gradient_accumulation_boundary(passes == 1)
        for done, loss in enumerate(losses, start=1):
            # DeepSpeed averages over ranks, but the losses are shares of a sum.
            self._engine.backward(loss * self._settings.size)
            self._engine.step()  # does nothing until the last pass
            self._engine.set_gradient_accumulation_boundary(done + 1 == passes)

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
            "gradient_accumulation_steps": 1,  # `_run_batch` says where each batch ends
            "gradient_clipping": self._recipe.clip,
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
        }
