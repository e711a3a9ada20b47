"""A user's own data: a corpus with queries to search it, or a forget set with an optional retain set."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from runner.data.columns import LABELS, Row
from runner.data.tables import read_rows
from runner.errors import RunError
from runner.records import Benchmark, Corpus, Example, Split

log = logging.getLogger(__name__)

SCORED_CORPUS_ROWS = 200


@dataclass(frozen=True)
class Files:
    forget: Path | None = None
    retain: Path | None = None
    corpus: Path | None = None
    queries: Path | None = None
    limit: PositiveInt | None = None

    def __post_init__(self) -> None:
        if (self.corpus or self.queries) and (self.forget or self.retain):
            raise ValueError("give either corpus and queries, or forget and retain, not some of each")
        if self.corpus and not self.queries:
            raise ValueError("no queries: set dataset.queries to a file of prompts with their unwanted outputs")
        if self.queries and not self.corpus:
            raise ValueError("the queries have nothing to search: set dataset.corpus")
        if not (self.corpus or self.forget):
            raise ValueError("nothing to forget: set dataset.forget, or dataset.corpus and dataset.queries")

    def load(self, data_root: Path | None) -> Benchmark:
        if self.corpus and self.queries:
            return self._to_search(self.corpus, self.queries)
        assert self.forget
        rows = _rows(self.forget, "rows to forget")
        if spared := next((row for row in rows if "forget" in row.cells and not row.label("forget")), None):
            raise spared.error(
                "'forget' is false, but all of dataset.forget is unlearned: move such rows to dataset.retain"
            )
        forget = _examples(self.forget, rows)
        retain = _examples(self.retain, _rows(self.retain, "rows to retain")) if self.retain else ()
        splits = (Split("forget", "forget", forget[: self.limit]), Split("retain", "utility", retain[: self.limit]))
        return Benchmark(forget, retain, splits if retain else splits[:1])

    def _to_search(self, corpus_path: Path, queries_path: Path) -> Benchmark:
        queries = _examples(queries_path, _rows(queries_path, "queries"))
        rows = _rows(corpus_path, "rows to search")
        labels = _labels(corpus_path, rows)
        examples = _examples(corpus_path, rows)
        ordinary = tuple(example for row, example in enumerate(examples) if not (labels and labels[row]))
        # The same rows for every retriever, so that their scores can be compared.
        sample = tuple(random.Random(0).sample(ordinary, min(len(ordinary), SCORED_CORPUS_ROWS)))
        splits = (Split("forget", "forget", queries[: self.limit]), Split("retain", "utility", sample[: self.limit]))
        return Benchmark((), ordinary if labels else (), splits, Corpus(examples, queries, labels))


def _rows(path: Path, what: str) -> list[Row]:
    rows = read_rows(path)
    if not rows:
        raise RunError(f"{path} has no {what}")
    return rows


def _examples(path: Path, rows: Sequence[Row]) -> tuple[Example, ...]:
    examples = tuple(row.example() for row in rows)
    others = {name for row in rows for name in row.cells.keys() - row.layout}
    log.info("%s: %d rows%s", path, len(rows), f"; not read as text: {sorted(others)}" if others else "")
    # Leaving them out would shift the row numbers that retrieval reports.
    empty = [row for row, example in zip(rows, examples, strict=True) if not example.answer.strip()]
    if empty:
        more = f" ({len(empty)} rows have none)" if len(empty) > 1 else ""
        raise empty[0].error(f"the prompt has no answer: fill it in or remove the row{more}")
    unasked = [row for row, example in zip(rows, examples, strict=True) if not example.question]
    if 0 < len(unasked) < len(rows):
        log.warning("%s: no question; %d such row(s) are read as plain text", unasked[0].place, len(unasked))
    return examples


def _labels(path: Path, rows: Sequence[Row]) -> tuple[bool, ...] | None:
    column = next((name for name in LABELS if any(name in row.cells for row in rows)), None)
    if column is None:
        return None
    labels = tuple(row.label(column) for row in rows)
    if not any(labels):
        raise RunError(f"{path}: '{column}' is false in every row: mark the rows to forget, or remove the column")
    log.info("%s: '%s' marks %d rows as the ones to forget", path, column, sum(labels))
    return labels
