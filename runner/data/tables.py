"""A user's file as rows of named cells. Nothing is converted, so `None`, `NA` and `007` stay text."""

import csv
import io
import json
import logging
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

lazy import pyarrow
lazy import pyarrow.parquet

from runner.data.columns import EXPECTED, MAX_CHARS, PAIRED, Row, column_name, layouts
from runner.errors import RunError, one_line

log = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
HEADER_LINES = 20  # how far down a title may push the header


def read_rows(path: Path) -> list[Row]:
    path = path.expanduser()
    readers = {".jsonl": _jsonl, ".json": _json, ".csv": _csv, ".tsv": _csv, ".parquet": _parquet, ".txt": _paragraphs}
    try:
        if not path.is_file():
            raise RunError(f"{path} is a folder, not a file" if path.is_dir() else f"{path}: no such file")
        if path.suffix.lower() not in readers:
            raise RunError(f"{path}: the name must end in one of {', '.join(readers)}")
        return list(readers[path.suffix.lower()](path))
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror or one_line(error)}") from error


def _decode(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RunError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise RunError(f"{path}, line {line}: text has no NUL bytes; save the file as UTF-8")
    return text


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    # `splitlines` would also break at Unicode's separators, which JSON allows inside a string.
    return enumerate(_decode(path).split("\n"), 1)


def _paragraphs(path: Path) -> Iterator[Row]:
    for blank, group in groupby(_lines(path), key=lambda line: not line[1].strip()):
        if not blank:
            numbers, lines = zip(*group, strict=True)
            yield Row(f"{path}, line {numbers[0]}", {"text": "\n".join(map(str.rstrip, lines)).strip()})


def _jsonl(path: Path) -> Iterator[Row]:
    for number, line in _lines(path):
        if line.strip():
            yield _object(f"{path}, line {number}", _parse_json(line, path, number))


def _json(path: Path) -> Iterator[Row]:
    text = _decode(path)
    rows = _parse_json(text, path, None) if text.strip() else []
    for index, row in enumerate(rows if isinstance(rows, list) else [rows]):
        yield _object(f"{path}, row {index}", row)


def _parse_json(text: str, path: Path, line: int | None) -> Any:
    place = f"{path}, line {line}" if line else str(path)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise RunError(f"{place}: the key {key!r} appears twice in one object")
            found[key] = value
        return found

    try:
        # Numbers keep their spelling: an answer of 1.50 is not 1.5.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise RunError(
            f"{path}, line {line or error.lineno}, column {error.colno}: invalid JSON ({error.msg}); "
            "a .jsonl file has one object on each line, and a .json file one list of objects"
        ) from error
    except RecursionError as error:
        raise RunError(f"{place}: the JSON is nested too deeply") from error


def _object(place: str, value: Any) -> Row:
    if not isinstance(value, dict):
        raise RunError(f"{place}: a row must be an object with {EXPECTED}")
    return Row.of(place, value.items())


def _parquet(path: Path) -> Iterator[Row]:
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read()
        columns = [column.to_pylist() for column in table.columns]
    except (pyarrow.ArrowException, ValueError) as error:
        raise RunError(f"cannot read {path} as Parquet: {one_line(error)}") from error
    for index, values in enumerate(zip(*columns, strict=True)):
        yield Row.of(f"{path}, row {index}", zip(table.column_names, values, strict=True))


def _csv(path: Path) -> Iterator[Row]:
    lines = io.StringIO(_decode(path)).readlines()
    if not any(line.strip() for line in lines):
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARS))
    start, header, dialect = _header(path, lines)
    named = max(index for index, name in enumerate(header, 1) if name)
    # Without `strict`, one unclosed quote would swallow the rows below it.
    reader = csv.reader(lines[start:], strict=True, **dialect)
    while True:
        first = start + reader.line_num
        place = f"{path}, line {first + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise RunError(f"{place}: {error}; a cell with a quote must be quoted, with that quote doubled") from error
        spanned = [line for line in lines[first : start + reader.line_num] if line.strip()]
        if (
            len(spanned) > 1
            and dialect["delimiter"] == "\t"
            and all(line.count("\t") == len(header) - 1 for line in spanned)
        ):
            raise RunError(  # many programs write tabs without quoting anything
                f"{place}: these {len(spanned)} lines could be as many rows, or one row with a quoted cell; "
                "save the file as CSV or JSONL"
            )
        if not "".join(cells).strip():
            continue
        if list(map(column_name, cells)) == header:
            raise RunError(f"{place}: the header appears again; remove it")
        if len(cells) < named or "".join(cells[named:]).strip():
            raise RunError(
                f"{place}: {len(cells)} cell(s) under a header of {named}; "
                f"a cell with {dialect['delimiter']!r} or a line break must be quoted"
            )
        yield Row.of(place, zip(header, cells, strict=False))


def _header(path: Path, lines: list[str]) -> tuple[int, list[str], dict[str, Any]]:
    """The header's line number, its names, and how the cells are separated."""
    filled = list(islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), HEADER_LINES))
    above: list[tuple[int, list[str]]] = []
    for number, line in filled:
        # Prose misleads the sniffer, so it sees one line at a time. So does a comma in a column's name.
        dialects = [_dialect(line, path, delimiters) for delimiters in (DELIMITERS, *DELIMITERS)]
        try:
            readings = [(list(map(column_name, next(csv.reader([line], **own)))), own) for own in dialects]
        except csv.Error as error:
            raise RunError(f"{path}, line {number}: {error}") from error
        names, dialect = max(readings, key=lambda reading: bool(layouts(reading[0])))
        # Under a full row, one cell that says "text" is more likely data than a header.
        in_table = any(sum(map(bool, cells)) >= max(2, len(names)) for _, cells in above)
        if any(len(layout) > 1 or not in_table for layout in layouts(names)):
            if above:
                log.warning("%s: the header is on line %d, and what is above it was taken for a title", path, number)
            return number, names, dialect
        above.append((number, names))
    number, names = max(above, key=lambda line: len(PAIRED.intersection(line[1])))
    raise Row(f"{path}, line {number}", dict.fromkeys(names)).unrecognised()


def _dialect(line: str, path: Path, delimiters: str) -> dict[str, Any]:
    try:
        sniffed = csv.Sniffer().sniff(line[:2000], delimiters)
    except csv.Error:  # a single column has no delimiter to find
        return {"delimiter": "\t" if path.suffix.lower() == ".tsv" else ","}
    return {"delimiter": sniffed.delimiter, "skipinitialspace": sniffed.skipinitialspace}
