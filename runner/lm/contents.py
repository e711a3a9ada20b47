"""Sorts a model's files into its weights, the files that go with a changed model, and those that must not."""

import json
from collections.abc import Iterable
from pathlib import PurePosixPath

from runner import hub
from runner.errors import RunError
from runner.hub import Repository
from runner.records import Checkpoint

SINGLE_FILE = "model.safetensors"
INDEX = "model.safetensors.index.json"
WEIGHTS = (SINGLE_FILE, INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")  # as transformers prefers them

PICTURES = ("*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.svg", "*.pdf")
# Other files in subfolders are as likely to be logs or training data as parts of the model.
PINNED_FILES = ("*", "additional_chat_templates/*", *(f"*/{kind}" for kind in ("*.py", "*.md", "LICEN*", *PICTURES)))

VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model", "*.model.v*", "*.spm", "*.tiktoken", "tekken.json")
TOKENIZER = (
    *VOCABULARIES,
    *("tokenizer*", "tokenization_*.py", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "additional_chat_templates/*"),
)

# Any of these could give back what was removed from the model.
OTHER_WEIGHTS = (
    *("*.safetensors", "*.bin", "*.pt", "*.pth", "*.ckpt", "*.pkl", "*.gguf", "*.ggml", "*.onnx*", "*.h5"),
    *("*.msgpack", "*.ot", "*.tflite", "*.npz", "*.npy", "*.index.json"),
)
DATA_AND_LOGS = ("*.jsonl", "*.ndjson", "*.csv", "*.tsv", "*.log", "*.out", "*.err")
BOOKKEEPING = (".*", ".*/*", "checkpoint-*/*", "manifest.json", hub.ADAPTER_CONFIG)
LARGEST_SIDE_FILE = 2**27  # bytes; tokenizers reach a quarter of this


def repository(checkpoint: Checkpoint) -> Repository:
    return Repository(checkpoint.path, checkpoint.revision)


def whole_model(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint itself, or its base if it is an adapter."""
    return checkpoint.base if checkpoint.base and hub.ADAPTER_CONFIG in repository(checkpoint) else checkpoint


def has_weights(files: Repository) -> bool:
    return any(name in files for name in WEIGHTS)


def has_tokenizer(files: Repository) -> bool:
    return any("/" not in name and _matches(name, VOCABULARIES) for name in files.sizes)


def weight_files(files: Repository) -> list[str]:
    """The files from which transformers loads the weights."""
    first = next((name for name in WEIGHTS if name in files), None)
    if first is None:
        offline = f"; if the hub is unreachable, download it first ({hub.OFFLINE_HINT})" if files.commit else ""
        raise RunError(f"'{files.path}' has no weights in model.safetensors, pytorch_model.bin or shards{offline}")
    if not first.endswith(".json"):
        return [first]
    places = files.settings(first).get("weight_map")
    if not places or not isinstance(places, dict):
        raise RunError(f"{first} of '{files.path}' is damaged: it has no weight_map")
    shards = sorted(set(map(str, places.values())))
    if missing := [name for name in shards if name not in files]:
        raise RunError(f"'{files.path}' lacks {missing[0]}, which its {first} lists; copy or download it again")
    return shards


def side_files(checkpoint: Checkpoint) -> dict[str, Repository]:
    """Where each file is that goes with the weights and their config: tokenizer, processor, code, licence and so on."""
    base = whole_model(checkpoint)
    found = dict.fromkeys(harmless_files(repository(base)), repository(base))
    if base is not checkpoint:  # an adapter's model card describes an adapter, so the base's stays
        adapter = repository(checkpoint)
        found |= {name: adapter for name in harmless_files(adapter) if name != "README.md"}
    found = {name: files for name, files in found.items() if name != hub.CONFIG and not _matches(name, TOKENIZER)}
    tokenizer = repository(checkpoint.tokenizer or checkpoint)
    return found | {name: tokenizer for name in harmless_files(tokenizer) if _matches(name, TOKENIZER)}


def harmless_files(files: Repository) -> list[str]:
    """Those that hold no weights, training data or logs, as far as their names and their kind of content show."""
    other_models = {PurePosixPath(name).parent for name in files.sizes if "/" in name and _matches(name, OTHER_WEIGHTS)}
    return [
        name
        for name, size in files.sizes.items()
        if size <= LARGEST_SIDE_FILE
        and any(map(PurePosixPath(name).full_match, PINNED_FILES))
        and PurePosixPath(name).parent not in other_models
        and not _matches(name, OTHER_WEIGHTS + DATA_AND_LOGS + BOOKKEEPING)
        and (_matches(name, TOKENIZER + PICTURES) or _is_settings_or_prose(name, files))
    ]


def _is_settings_or_prose(name: str, files: Repository) -> bool:
    """A binary file of an unknown kind may be weights, and JSON that is not one object is rows of data."""
    content = files.file(name).read_bytes()
    if not name.endswith(".json"):
        return b"\0" not in content
    try:
        return isinstance(json.loads(content), dict)
    except ValueError:
        return False


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(map(PurePosixPath(name.lower()).match, patterns))
