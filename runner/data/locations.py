"""The rows behind a name that a user gives: a file, a folder or a data set on the hub."""

import json
import logging
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

lazy import datasets

from runner import hub
from runner.data.columns import Chosen
from runner.data.rows import Row
from runner.data.tables import read_table
from runner.errors import RunError, one_line

log = logging.getLogger(__name__)

type File = tuple[str, Path]  # its name, which gives the format, and where its bytes are

HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
EXTENSION = re.compile(r"\.[A-Za-z]+\d?")
NOT_DATA = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|_SUCCESS|(README|LICEN[CS]E)(\.\w+)?", re.IGNORECASE)
SPLIT_NAME = re.compile(r"(train|test|val|valid|validation|dev|forget|retain|holdout)([-_]?\d.*|\..*)?", re.IGNORECASE)


def read_rows(location: Path, chosen: Chosen = (), data_root: Path | None = None) -> list[Row]:
    try:
        files = _files(location.expanduser(), data_root)
    except OSError as error:
        raise RunError(f"cannot read {location}: {error.strerror}") from error
    tables = (read_table(name, path, chosen) for name, path in files)
    return [row for table in tables for cells in table if (row := Row.of(*cells, chosen))]


def _files(location: Path, data_root: Path | None) -> list[File]:
    if location.is_file():
        return [(str(location), location)]
    # A config or a split follows a colon, unless the colon is part of a folder's name.
    last, *selected = [location.name] if location.is_dir() else location.name.split(":")
    path = location.parent / last
    if path.is_dir():
        return _folder(path, selected)
    if not HUB_ID.fullmatch(str(path)) or (EXTENSION.fullmatch(path.suffix) and not selected):
        raise RunError(f"{location}: no such file")
    if data_root and (data_root / path).is_dir():
        return _folder(data_root / path, selected)
    if data_root:
        raise RunError(f"{location}: no such file, and data_root has no data set {data_root / path}")
    if path.parent.is_dir():  # more likely a mistyped name in that folder, which the hub need not hear of
        raise RunError(f"{location}: no such file")
    try:
        return _data_set(str(path), selected)
    except RunError as error:
        raise RunError(f"{location}: no such file, and {error}") from error


def _folder(folder: Path, selected: Sequence[str]) -> list[File]:
    if (saved := folder / "dataset_dict.json").is_file():  # `save_to_disk` writes a folder for each split
        return _folder(folder / _split(str(folder), _listed(saved, "splits"), selected), ())
    if (saved := folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
        paths = [folder / file["filename"] for file in _listed(saved, "_data_files")]
        return [(str(path), path) for path in paths]
    card = folder / "README.md"
    if selected or (card.is_file() and re.search(rb"^(configs|dataset_info):", card.read_bytes(), re.MULTILINE)):
        return _data_set(str(folder.resolve()), selected)
    paths = sorted(_walk(folder))
    parts = (part for path in paths for part in path.relative_to(folder).parts)
    splits = sorted({found[1].lower() for part in parts if (found := SPLIT_NAME.fullmatch(part))})
    if len(splits) > 1:
        raise RunError(f"{folder} holds the splits {', '.join(splits)}: name one file or folder in it")
    return [(str(path), path) for path in paths]


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this follows links and does not pass over a folder that cannot be read."""
    for path in folder.iterdir():
        if not NOT_DATA.fullmatch(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def _listed(path: Path, key: str) -> list:
    try:
        return json.loads(path.read_bytes())[key]
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(f"{path} is not as `save_to_disk` writes it: it lacks '{key}'") from error


def _data_set(name: str, selected: Sequence[str]) -> list[File]:
    """The library only finds and fetches the files. Its readers would turn 007 into 7, and cache old rows."""
    datasets.disable_progress_bars()
    hint = f"without a network, set data_root to a folder with {name}/"
    with hub.explained(name, "data set", hint), tempfile.TemporaryDirectory() as cache:
        config = None
        try:
            if selected and (len(selected) > 1 or selected[0] in datasets.get_dataset_config_names(name)):
                config, *selected = selected
            builder = datasets.load_dataset_builder(name, config, cache_dir=cache)
        except RuntimeError as error:  # as for a data set that is a script, which the library no longer runs
            raise RunError(f"cannot load data set '{name}': {one_line(error)}") from error
        splits = {str(split): files for split, files in (builder.config.data_files or {}).items()}
        split = _split(name, splits, selected)
        log.info("%s: config '%s', split '%s'", name, builder.config.name, split)
        return [(file, Path(datasets.DownloadManager().download(file))) for file in splits[split]]


def _split(name: str, splits: Collection[str], selected: Sequence[str]) -> str:
    split = ":".join(selected) or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise RunError(
            f"{name} has no config or split '{split}'; its splits are {', '.join(splits)}. "
            "Write NAME:CONFIG, NAME:SPLIT or NAME:CONFIG:SPLIT"
        )
    return split
