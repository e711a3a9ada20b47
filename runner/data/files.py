"""A user's own data: a corpus with queries to search it, or a forget set with an optional retain set."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import PositiveInt

from runner.data.columns import Part, column_name
from runner.data.locations import read_rows
from runner.data.rows import Row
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
    columns: Mapping[Part, str | int | None] | None = None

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
            corpus, queries = self._rows({"rows to search": self.corpus, "queries": self.queries}, data_root)
            return self._to_search(_examples(self.corpus, corpus), _examples(self.queries, queries), _marks(corpus))
        rows, retain_rows = self._rows({"rows to forget": self.forget, "rows to retain": self.retain}, data_root)
        if spared := next((row for row in rows if _has_mark(row) and not row.marked()), None):
            raise spared.error(
                f"'{spared.layout.columns['forget']}' is false, but all of dataset.forget is unlearned: "
                "move such rows to dataset.retain"
            )
        assert self.forget
        forget = _examples(self.forget, rows)
        retain = _examples(self.retain, retain_rows) if self.retain else ()
        splits = (Split("forget", "forget", forget[: self.limit]), Split("retain", "utility", retain[: self.limit]))
        return Benchmark(forget, retain, splits if retain else splits[:1])

    def _rows(self, locations: Mapping[str, Path | None], data_root: Path | None) -> list[list[Row]]:
        """The rows of each location. The two may have different columns, so a chosen name need only be in one."""
        given = (self.columns or {}).items()
        chosen = tuple((part, None if name is None else column_name(str(name))) for part, name in given)
        files = []
        for what, location in locations.items():
            files.append(read_rows(location, chosen, data_root) if location else [])
            if location and not files[-1]:
                raise RunError(f"{location} has no {what}")
        for part, name in chosen:
            if name is not None and not any(name in row.cells for rows in files for row in rows):
                raise RunError(f"dataset.columns.{part} is '{name}', but no row has anything in such a column")
            if name is not None and not any(row.layout.columns.get(part) == name for rows in files for row in rows):
                form = "/".join(files[0][0].layout.needed)
                raise RunError(f"dataset.columns.{part} has no place in rows that are read as {form}")
        return files

    def _to_search(
        self, corpus: tuple[Example, ...], queries: tuple[Example, ...], marks: tuple[bool, ...] | None
    ) -> Benchmark:
        ordinary = tuple(example for row, example in enumerate(corpus) if not (marks and marks[row]))
        # The same rows for every retriever, so that their scores can be compared.
        sample = tuple(random.Random(0).sample(ordinary, min(len(ordinary), SCORED_CORPUS_ROWS)))
        splits = (Split("forget", "forget", queries[: self.limit]), Split("retain", "utility", sample[: self.limit]))
        return Benchmark((), ordinary if marks else (), splits, Corpus(corpus, queries, marks))


def _examples(location: Path, rows: Sequence[Row]) -> tuple[Example, ...]:
    examples, trailing = zip(*(row.read() for row in rows), strict=True)
    others = sorted({name for row in rows for name in row.cells if name not in row.layout.columns.values()})
    log.info("%s: %d rows%s", location, len(rows), f"; not read as text: {others}" if others else "")
    # Leaving them out would shift the row numbers that retrieval reports.
    if empty := [row for row, example in zip(rows, examples, strict=True) if not example.answer]:
        more = f" ({len(empty)} rows have none)" if len(empty) > 1 else ""
        raise empty[0].error(f"the prompt has no answer: fill it in or remove the row{more}")
    unasked = [row for row, example in zip(rows, examples, strict=True) if example.is_plain_text]
    if 0 < len(unasked) < len(rows):
        log.warning("%s: no question; %d such row(s) are read as plain text", unasked[0].place, len(unasked))
    if any(trailing):
        place = rows[trailing.index(True)].place
        log.warning("%s: turns after the last answer have nothing to score, in %d row(s)", place, sum(trailing))
    return examples


def _has_mark(row: Row) -> bool:
    return row.layout.columns.get("forget") in row.cells


def _marks(rows: Sequence[Row]) -> tuple[bool, ...] | None:
    first = next(filter(_has_mark, rows), None)
    if first is None:
        if "label" in rows[0].cells:
            log.info("If 'label' marks the rows to forget, set dataset.columns={forget:label}")
        return None
    column = first.layout.columns["forget"]
    if unmarked := next((row for row in rows if not _has_mark(row)), None):
        raise unmarked.error(f"'{column}' must be true or false in every row, and is empty here")
    marks = tuple(row.marked() for row in rows)
    if not any(marks):
        raise first.error(f"'{column}' is false in every row: mark the rows to forget, or remove the column")
    log.info("'%s' marks %d rows of the corpus as the ones to forget", column, sum(marks))
    return marks
