"""What every benchmark provides, and reading data sets from the hub or from `data_root`."""

import tempfile
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

lazy import datasets

from runner import hub
from runner.errors import RunError, one_line
from runner.records import Benchmark


@runtime_checkable
class Dataset(Protocol):
    def load(self, data_root: Path | None) -> Benchmark: ...


def hub_rows(repository: str, config: str, split: str, data_root: Path | None) -> list[dict[str, Any]]:
    datasets.disable_progress_bars()
    if data_root is None:
        with hub.explained(repository, "data set", f"without a network, set data_root to a folder with {repository}/"):
            return datasets.load_dataset(repository, config, split=split).to_list()

    folder = data_root / repository
    if not folder.is_dir():
        raise RunError(f"data_root has no copy of {repository}: {folder} is not a folder")
    # The library's own cache would return the old rows after a file has been replaced.
    with tempfile.TemporaryDirectory() as cache:
        try:
            return datasets.load_dataset(str(folder), config, split=split, cache_dir=cache).to_list()
        except (OSError, ValueError, StopIteration, datasets.exceptions.DatasetsError) as error:
            cause = one_line(error.__cause__ or error) or "it has no rows"
            raise RunError(f"cannot read '{config}' in {folder}: {cause}") from error
