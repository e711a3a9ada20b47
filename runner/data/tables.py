"""One file of a user's as rows of named cells. Nothing is converted, so `None`, `NA` and `007` stay text."""

import csv
import io
import json
import logging
import re
import sys
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from itertools import groupby, islice, repeat
from pathlib import Path, PurePath
from typing import Any

lazy import pyarrow
lazy import pyarrow.parquet

from runner.data.cells import TypedNumber
from runner.data.columns import EXPECTED, KNOWN, Chosen, column_name, find_layout
from runner.data.conversations import is_conversation
from runner.data.rows import unrecognised
from runner.errors import RunError, one_line

log = logging.getLogger(__name__)

type Cells = tuple[str, tuple[str, ...], Any]  # where a row is, its columns' names as spelled, and its values

COMPRESSIONS = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
DELIMITERS = ",;\t|"
HEADER_LINES = 20  # how far down a title may push the header
NOT_SPACE = re.compile(r"\S")


def read_table(name: str, path: Path, chosen: Chosen) -> Iterator[Cells]:
    """The ending of `name` gives the format, since a download can lie under any name."""
    lowered = PurePath(name.lower())
    compression = COMPRESSIONS.get(lowered.suffix)
    suffix = PurePath(lowered.stem).suffix if compression else lowered.suffix
    if suffix not in READERS:
        raise RunError(f"{name}: the name must end in one of {', '.join(READERS)}; save a spreadsheet as CSV")
    try:
        data = compression.decompress(path.read_bytes()) if compression else path.read_bytes()
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise RunError(f"cannot read {name}: {getattr(error, 'strerror', None) or one_line(error)}") from error
    if data.startswith(b"version https://git-lfs"):
        raise RunError(f"{name} is a Git LFS pointer, not the data: run `git lfs pull`")
    return READERS[suffix](name, data if suffix in (".parquet", ".arrow") else _decode(name, data), chosen)


def _decode(name: str, data: bytes) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RunError(f"{name}, line {line}: this is not UTF-8; save the file as UTF-8") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise RunError(f"{name}, line {line}: text has no NUL bytes; save the file as UTF-8")
    return text


# Plain text


def _txt(name: str, text: str, chosen: Chosen) -> Iterator[Cells]:
    """Prose, unless it is a table or JSON Lines that a program saved under this ending."""
    top = _top_lines(text)
    if text.lstrip().startswith('{"'):
        return _json(name, text, chosen)
    for at, (_, line) in enumerate(top):
        for delimiter in "\t" if at else DELIMITERS:
            names = _split(line, delimiter)
            # A sentence has commas too, but not with only single words between them.
            worded = delimiter == "\t" or all(len(cell.split()) <= 1 for cell in line.split(delimiter))
            if len(names) > 1 and worded and find_layout(names, chosen):
                return _csv(name, text, chosen)
    tabs = {line.strip().count("\t") for _, line in top}
    if len(top) > 1 and len(tabs) == 1 and tabs != {0}:
        raise RunError(
            f"{name}: tabs divide its lines into columns, but {unrecognised(_split(top[0][1], '\t'))}. "
            "If it is prose, end its name in .md"
        )
    return _paragraphs(name, text, chosen)


def _paragraphs(name: str, text: str, _: Chosen) -> Iterator[Cells]:
    for blank, group in groupby(enumerate(text.split("\n"), 1), key=lambda line: not line[1].strip()):
        if not blank:
            numbers, lines = zip(*group, strict=True)
            yield f"{name}, line {numbers[0]}", ("text",), ["\n".join(map(str.rstrip, lines)).strip()]


# JSON


def _json(name: str, text: str, chosen: Chosen) -> Iterator[Cells]:
    """One list of rows, or rows that follow each other as in JSON Lines, whichever the name promises."""
    for line, value, alone in _json_values(name, text):
        if alone and isinstance(value, dict):
            value = _unwrapped(value, chosen)
        if alone and isinstance(value, list) and not is_conversation(value):
            yield from (_json_row(f"{name}, row {index}", row) for index, row in enumerate(value))
        else:
            yield _json_row(f"{name}, line {line}", value)


def _json_values(name: str, text: str) -> Iterator[tuple[int, Any, bool]]:
    """Each value with its first line, and whether it is the only one."""
    decoder = json.JSONDecoder(parse_float=TypedNumber, parse_constant=lambda _: None, object_pairs_hook=_unique)
    line, counted, first = 1, 0, True
    found = NOT_SPACE.search(text)
    while found:
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            start = f" in the value that starts on line {line}" if line != error.lineno else ""
            raise RunError(
                f"{name}, line {error.lineno}, column {error.colno}: invalid JSON{start} ({error.msg})"
            ) from error
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else "the JSON is nested too deeply"
            raise RunError(f"{name}, line {line}: {cause}") from error
        found = NOT_SPACE.search(text, end)
        yield line, value, first and not found
        first = False


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(keys, key=keys.count)!r} appears twice in one object")
    return found


def _unwrapped(document: dict[str, Any], chosen: Chosen) -> Any:
    """The rows of a file such as {"version": 1, "data": [...]}."""
    names = tuple(map(column_name, document))
    lists = [value for value in document.values() if isinstance(value, list)]
    return lists[0] if len(lists) == 1 and KNOWN.isdisjoint(names) and not find_layout(names, chosen) else document


def _json_row(place: str, value: Any) -> Cells:
    if isinstance(value, dict):
        return place, tuple(value), value.values()
    if is_conversation(value):
        return place, ("messages",), [value]
    if isinstance(value, str) or value in (None, []):
        return place, ("text",), [value]
    raise RunError(f"{place}: a row must be text, a list of turns, or an object with {EXPECTED}")


# Parquet and Arrow


def _arrow(name: str, data: bytes, _: Chosen) -> Iterator[Cells]:
    try:
        if ".parquet" in PurePath(name.lower()).suffixes:
            table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read()
        else:
            table = pyarrow.ipc.open_stream(data).read_all()
        columns = [list(map(_plain, column.to_pylist(), repeat(column.type))) for column in table.columns]
    except (pyarrow.ArrowException, ValueError, OSError) as error:
        raise RunError(f"cannot read {name} as Parquet or Arrow: {one_line(error)}") from error
    names = tuple(table.column_names)
    for index, values in enumerate(zip(*columns, strict=True)):
        yield f"{name}, row {index}", names, values


def _plain(value: Any, kind: pyarrow.DataType) -> Any:
    """Without the nulls that Arrow adds to give every object in a column the same keys."""
    match value:
        case str() if isinstance(kind, pyarrow.JsonType):
            return json.loads(value, parse_float=TypedNumber)
        case dict() if isinstance(kind, pyarrow.StructType):
            return {key: _plain(item, kind.field(key).type) for key, item in value.items() if item is not None}
        case list() if isinstance(kind, pyarrow.MapType):
            return {key: _plain(item, kind.item_type) for key, item in value}
        case list() if hasattr(kind, "value_type"):
            return [_plain(item, kind.value_type) for item in value]
    return value


# CSV


def _csv(name: str, text: str, chosen: Chosen) -> Iterator[Cells]:
    if not text.strip():
        return
    start, header, dialect = _header(name, text, chosen)
    lines = io.StringIO(text).readlines()
    named = max(index for index, column in enumerate(header, 1) if column)
    # Without `strict`, one unclosed quote would swallow the rows below it.
    reader = csv.reader(lines[start:], strict=True, **dialect)
    while True:
        first = start + reader.line_num
        place = f"{name}, line {first + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise RunError(f"{place}: {error}; a cell with a quote must be quoted, with that quote doubled") from error
        if dialect["delimiter"] == "\t":  # many programs write tabs without quoting anything
            spanned = [line for line in lines[first : start + reader.line_num] if line.strip()]
            if len(spanned) > 1 and all(line.count("\t") == len(header) - 1 for line in spanned):
                raise RunError(
                    f"{place}: these {len(spanned)} lines could be as many rows, or one row with a quoted cell; "
                    "save the file as CSV or JSONL"
                )
        if not "".join(cells).strip():
            continue
        if column_name(cells[0]) == header[0] and tuple(map(column_name, cells)) == header:
            raise RunError(f"{place}: the header appears again; remove it")
        if len(cells) < named or "".join(cells[named:]).strip():
            raise RunError(
                f"{place}: {len(cells)} cell(s) under a header of {named}; "
                f"a cell with {dialect['delimiter']!r} or a line break must be quoted"
            )
        yield place, header, cells


def _header(name: str, text: str, chosen: Chosen) -> tuple[int, tuple[str, ...], dict[str, Any]]:
    """The header's line number, its names, and how cells are separated: the way that gives known names."""
    above: list[tuple[int, tuple[str, ...]]] = []
    for number, line in _top_lines(text):
        # A single column has no delimiter to find, so a tie goes to the one that the file's name promises.
        delimiters = "\t" + DELIMITERS if ".tsv" in name.lower() else DELIMITERS
        readings = {delimiter: _split(line, delimiter) for delimiter in delimiters}
        delimiter, names = max(readings.items(), key=lambda way: (bool(find_layout(way[1], chosen)), len(way[1])))
        layout = find_layout(names, chosen)
        # Under a full row, one cell that says "text" is more likely data than a header.
        in_table = any(sum(map(bool, cells)) >= max(2, len(names)) for _, cells in above)
        if layout and (len(layout.needed) > 1 or not in_table):
            if above:
                log.warning("%s: the header is on line %d, and what is above it was taken for a title", name, number)
            spaced = 0 < line.count(delimiter) == line.count(delimiter + " ")
            return number, names, {"delimiter": delimiter, "skipinitialspace": spaced}
        above.append((number, names))
    number, names = max(above, key=lambda line: len(KNOWN.intersection(line[1]) - {"text"}))
    raise RunError(f"{name}, line {number}: {unrecognised(names)}")


def _top_lines(text: str) -> list[tuple[int, str]]:
    return list(
        islice(((number, line) for number, line in enumerate(io.StringIO(text), 1) if line.strip()), HEADER_LINES)
    )


def _split(line: str, delimiter: str) -> tuple[str, ...]:
    csv.field_size_limit(sys.maxsize)  # a cell can hold a whole book
    return tuple(map(column_name, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))))


READERS: dict[str, Callable[[str, Any, Chosen], Iterator[Cells]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".csv", ".tsv"), _csv),
    **dict.fromkeys((".parquet", ".arrow"), _arrow),
    ".txt": _txt,
    ".md": _paragraphs,
}
