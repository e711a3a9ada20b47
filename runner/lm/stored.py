"""Reads and writes weight files, a shard at a time and under the names that they have on disk."""

import pickle
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from huggingface_hub import parse_safetensors_file_metadata
from safetensors.torch import save_file
from torch import Tensor
from transformers.modeling_utils import load_state_dict, str_to_torch_dtype

from runner import hub
from runner.core.files import write_json
from runner.errors import RunError, one_line
from runner.lm.contents import INDEX, SINGLE_FILE, weight_files

LFS_POINTER = b"version https://git-lfs"


class StoredWeights:
    def __init__(self, files: hub.Repository) -> None:
        self._files = files
        # Each tensor's shape and dtype, as a tensor without values.
        self.shards = {file: self._header(file) for file in weight_files(files)}
        self.tensors = {name: tensor for shard in self.shards.values() for name, tensor in shard.items()}
        self.in_safetensors = all(file.endswith(".safetensors") for file in self.shards)
        self._open: dict[str, Tensor] = {}

    def read(self, name: str) -> Tensor:
        if name not in self._open:
            self._open = {}  # so that two shards are never held at once
            file = next(file for file, shard in self.shards.items() if name in shard)
            self._open = read_file(self._files, file)
        return self._open[name]

    def write_alike(self, folder: Path, tensor_of: Callable[[str], Tensor], more: Iterable[str]) -> None:
        """Writes other values under the same names, in the same shards, as safetensors. `more` join the last shard."""
        layout = {self._new_name(file, number): list(names) for number, (file, names) in enumerate(self.shards.items())}
        layout[next(reversed(layout))] += more
        folder.mkdir(parents=True, exist_ok=True)
        size = sum(_write(folder / file, names, tensor_of) for file, names in layout.items())
        if list(layout) != [SINGLE_FILE]:
            places = {name: file for file, names in layout.items() for name in names}
            write_json(folder / INDEX, {"metadata": {"total_size": size}, "weight_map": places})

    def _new_name(self, file: str, number: int) -> str:
        if self.in_safetensors:
            return Path(file).name
        count = len(self.shards)
        return SINGLE_FILE if count == 1 else f"model-{number + 1:05}-of-{count:05}.safetensors"

    def _header(self, file: str) -> dict[str, Tensor]:
        files = self._files
        if files.is_here(file) or not file.endswith(".safetensors"):
            return read_file(files, file, "meta")
        with hub.explained(files.path, "model", hub.OFFLINE_HINT):
            header = parse_safetensors_file_metadata(files.path, file, revision=files.commit)
        return {
            name: torch.empty(entry.shape, dtype=str_to_torch_dtype.get(entry.dtype, torch.uint8), device="meta")
            for name, entry in header.tensors.items()
        }


def read_file(files: hub.Repository, name: str, device: str = "cpu") -> dict[str, Tensor]:
    """A pickled file gives only its tensors: no code in it runs."""
    file, which = files.file(name), f"{name} of '{files.path}'"
    try:
        with file.open("rb") as stream:
            if stream.read(len(LFS_POINTER)) == LFS_POINTER:
                raise RunError(f"{which} is a Git LFS pointer, not the weights; run `git lfs pull` there")
        tensors = load_state_dict(file, map_location=device, weights_only=True)
    except RunError, MemoryError:
        raise
    except pickle.UnpicklingError as error:
        raise RunError(f"{which} is damaged, or holds pickled code, which is never run; use safetensors") from error
    except Exception as error:  # a broken file can end either reader in any error
        raise RunError(f"the weights of '{files.path}' are damaged: {name}: {one_line(error)}") from error
    if not (isinstance(tensors, dict) and all(isinstance(value, Tensor) for value in tensors.values())):
        raise RunError(f"{which} holds more than named tensors; save the model with save_pretrained")
    return tensors


def _write(file: Path, names: Iterable[str], tensor_of: Callable[[str], Tensor]) -> int:
    """Returns how many bytes of tensors that was."""
    tensors, storages = {}, set()
    for name in names:
        tensor = tensor_of(name).contiguous()
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if storage in storages else tensor  # safetensors refuses tied weights
        storages.add(storage)
    save_file(tensors, file, {"format": "pt"})
    return sum(tensor.nbytes for tensor in tensors.values())
