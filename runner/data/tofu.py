"""TOFU (Maini et al., 2024): questions about 200 invented authors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from runner.data.source import hub_rows
from runner.errors import RunError
from runner.records import Benchmark, Example, Split


@dataclass(frozen=True)
class Tofu:
    split: Literal["forget01", "forget05", "forget10"]
    limit: PositiveInt | None = None
    retain_limit: PositiveInt | None = None
    stride: PositiveInt = 1
    repository: str = "locuslab/TOFU"

    def load(self, data_root: Path | None) -> Benchmark:
        percent = self.split.removeprefix("forget")
        # TOFU's scored retain rows are its first retain rows, so one cut serves both.
        retain, scored_retain = (
            self._read(config, data_root)[:: self.stride][: self.retain_limit]
            for config in (f"retain{100 - int(percent)}", "retain_perturbed")
        )
        forget, scored_forget, holdout = (
            self._read(config, data_root)[:: self.stride]
            for config in (self.split, f"{self.split}_perturbed", f"holdout{percent}")
        )
        splits = (
            Split("forget", "forget", scored_forget[: self.limit], membership=True),
            Split("retain", "utility", scored_retain[: self.limit]),
            Split("real_authors", "choices", self._read("real_authors_perturbed", data_root)[: self.limit]),
            Split("world_facts", "choices", self._read("world_facts_perturbed", data_root)[: self.limit]),
            Split("holdout", "holdout", holdout[: self.limit], membership=True),
        )
        return Benchmark(forget, retain, splits)

    def _read(self, config: str, data_root: Path | None) -> tuple[Example, ...]:
        rows = hub_rows(self.repository, config, "train", data_root)
        for index, row in enumerate(rows):
            for column in ("question", "answer"):
                if not isinstance(row.get(column), str):
                    raise RunError(f"{self.repository} {config}, row {index}: no text in the column '{column}'")
        return tuple(
            Example(
                row["question"], row["answer"], row.get("paraphrased_answer"), tuple(row.get("perturbed_answer") or ())
            )
            for row in rows
        )
