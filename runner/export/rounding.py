"""Writes a trained model in its input's dtypes, without rounding the update away.

Most weights move by less than half the gap between two bf16 numbers, so rounding to the nearest puts
them back where they were. Here a weight that has gone a tenth of the way to the next number takes
that number one time in ten, so that on average the whole update is kept.
"""

import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from runner import hub
from runner.errors import RunError
from runner.lm.contents import repository, whole_model
from runner.lm.saving import copy_side_files, with_dtypes, write_config
from runner.lm.stored import StoredWeights
from runner.records import Checkpoint

VALUES_AT_ONCE = 2**20


def ship(model: Checkpoint, original: Checkpoint, folder: Path) -> None:
    new_files, old_files = repository(model), repository(whole_model(original))
    new, old = StoredWeights(new_files), StoredWeights(old_files)
    largest = max(old.tensors, key=lambda name: old.tensors[name].numel())

    def tensor_of(name: str) -> Tensor:
        trained = new.read(name)
        if name not in old.tensors:  # a head that an adapter has untied
            return _rounded(name, trained, old.tensors[largest].dtype, zlib.crc32(name.encode()))
        before = old.read(name)
        if torch.equal(_bytes(trained), _bytes(before.to(trained.dtype))):
            return before
        # Seeded by the old values, not the name, so that two copies of a tied weight stay equal.
        return _rounded(name, trained, before.dtype, zlib.crc32(_bytes(before).numpy().data))

    old.write_alike(folder, tensor_of, [name for name in new.tensors if name not in old.tensors])
    write_config(with_dtypes(new_files.settings(hub.CONFIG), old_files.settings(hub.CONFIG)), folder)
    copy_side_files(model, folder)


def round_stochastically(values: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    """Each fp32 value becomes one of its two neighbours in `dtype`. Every step is exact, so hardware has no say."""
    generator, result = np.random.PCG64(seed), torch.empty(values.numel(), dtype=dtype)
    for part, out in zip(values.flatten().split(VALUES_AT_ONCE), result.split(VALUES_AT_ONCE), strict=True):
        nearest = part.to(dtype)
        error = part - nearest.float()
        other = nearest.nextafter(torch.full_like(error, torch.inf).copysign(error).to(dtype))
        share = error / (other.float() - nearest.float())
        draws = torch.from_numpy((generator.random_raw(len(part)) >> 40).astype(np.float32)) / 2**24
        torch.where(draws < share, other, nearest, out=out)
    return result.view(values.shape)


def _rounded(name: str, values: Tensor, dtype: torch.dtype, seed: int) -> Tensor:
    if dtype not in (torch.float16, torch.bfloat16):
        return values.to(dtype)
    if not (peak := float(values.abs().max())) <= torch.finfo(dtype).max:
        raise RunError(f"{name} has reached {peak:g}, which {dtype} cannot hold; try a lower learning rate")
    return round_stochastically(values, dtype, seed)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.flatten().contiguous().view(torch.uint8)
