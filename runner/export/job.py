"""The stage that turns a trained fp32 model into the weights that ship."""

from dataclasses import dataclass
from pathlib import Path

lazy from huggingface_hub import errors, parse_local_safetensors_file_metadata, parse_safetensors_file_metadata

from runner import hub
from runner.jobs.job import ModelJob
from runner.lm.contents import repository, weight_files, whole_model
from runner.records import Checkpoint
lazy from runner.export.rounding import ship
lazy from runner.ranks.engine import Engine
lazy from runner.ranks.group import Group

PICKLE_HEAD = 2**24  # bytes; a .bin file lists its tensors before their values


@dataclass(frozen=True)
class ShipJob(ModelJob):
    original: Checkpoint  # the user's input, whose dtypes and shards the result has

    def run(self, folder: Path, group: Group, engine: Engine) -> None:
        ship(self.start, self.original, folder)


def needs_rounding(original: Checkpoint) -> bool:
    """Whether any weight is stored in 16 bits. If none is, a trained stage can ship as it is. Imports no torch."""
    files = repository(whole_model(original))
    return any(_has_16_bits(files, name) for name in weight_files(files))


def _has_16_bits(files: hub.Repository, name: str) -> bool:
    if not name.endswith(".safetensors"):
        with files.file(name).open("rb") as stream:
            head = stream.read(PICKLE_HEAD)
        return b"HalfStorage" in head or b"BFloat16Storage" in head or b"FloatStorage" not in head
    try:
        with hub.explained(files.path, "model", hub.OFFLINE_HINT):
            if files.is_here(name):
                header = parse_local_safetensors_file_metadata(files.file(name))
            else:
                header = parse_safetensors_file_metadata(files.path, name, revision=files.commit)
    except errors.SafetensorsParsingError:
        return True  # the check of the weights says what is wrong with the file
    return any(entry.dtype in ("F16", "BF16") for entry in header.tensors.values())
