"""JSON lines, which pyarrow parses a block at a time so that later lines may bring new keys."""

import io
import json
import re
from bisect import bisect
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from stablefit._io.batches import BatchFile
from stablefit._io.file import File
from stablefit._io.fragments import BatchesFragment
from stablefit._utils.types import Arrow

_BLOCK_BYTES = 1 << 23
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class JsonFragment(BatchesFragment):
    """A key that a line lacks is a missing value."""

    def __init__(self, file: File, store: BatchFile) -> None:
        super().__init__(self._tables(file), file.label, store, "JSON lines", ragged=True)

    def _tables(self, file: File) -> Iterator[Arrow]:
        with file.unpacked() as stream:
            lines, first = io.BufferedReader(stream), 1
            for block in iter(partial(lines.readlines, _BLOCK_BYTES), []):
                table = _as_written(block)
                if long := _too_long(table, block):
                    block = [_with_text(line, long) for line in block]
                    table = _as_written(block)
                    self.untyped.update(long)
                if isinstance(table, Exception):
                    at = bisect(range(len(block)), False, key=partial(_fails_by, block))
                    raise ValueError(
                        f"{file.label} must have one JSON object on each line, one type for each "
                        f"key, and null for NaN. Line {first + at:,} is "
                        f"{block[at].decode(errors='replace').strip()[:60]!r}: {table}"
                    )
                if first == len(table) == 1 and all(map(pa.types.is_nested, table.schema.types)):
                    raise ValueError(
                        f"{file.label} is one JSON document. Write an object on each line, as "
                        "pandas does with orient='records', lines=True."
                    )
                first += len(block)
                for name, column in zip(table.column_names, table.columns, strict=True):
                    text = column.drop_null()[:1].to_pylist() if column.type == "string" else []
                    self.untyped.update(name for value in text if _DATE.match(value))
                yield table


def _parsed(lines: list[bytes], schema: Arrow = None) -> Arrow:
    """A table, or the error."""
    text = b"".join(lines)
    options = arrow_json.ReadOptions(block_size=len(text) + 1), arrow_json.ParseOptions(schema)
    try:
        return arrow_json.read_json(pa.BufferReader(text), *options)
    except pa.ArrowInvalid as error:
        return error


def _fails_by(lines: list[bytes], last: int) -> bool:
    return isinstance(_parsed(lines[: last + 1]), Exception)


def _as_written(lines: list[bytes]) -> Arrow:
    """Arrow makes times of some strings, and floats of unsigned 64-bit keys. Undo both."""
    if isinstance(table := _parsed(lines), Exception):
        return table
    for field, column in zip(table.schema, table.columns, strict=True):
        huge = field.type == pa.float64() and (pc.max(column).as_py() or 0) >= 2**63
        kind = pa.uint64() if huge else _without_times(field.type)
        if kind != field.type:
            again = _parsed(lines, pa.schema([(field.name, kind)]))
            if not isinstance(again, Exception):
                place = table.column_names.index(field.name)
                table = table.set_column(place, field.name, again[field.name])
    return table


def _without_times(kind: Arrow) -> Arrow:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _too_long(table: Arrow, lines: list[bytes]) -> set[str]:
    """The keys with whole numbers that Arrow has rounded, or for which it refuses the lines."""
    if isinstance(table, Exception):
        suspects = None
    elif not (suspects := {n for n in table.column_names if _largest_float(table[n]) >= 2**53}):
        return set()
    try:
        rows = [dict.items(json.loads(line)) for line in lines if line.strip()]
    except (ValueError, TypeError):  # the lines have another fault
        return set()
    found = {name for row in rows for name, cell in row if _is_long(cell)}
    return found if suspects is None else found & suspects


def _with_text(line: bytes, names: set[str]) -> bytes:
    """The line with the values of these keys as strings of JSON."""
    if not line.strip():
        return line
    row = json.loads(line)
    text = {name: json.dumps(row[name]) for name in names if row.get(name) is not None}
    return f"{json.dumps(row | text)}\n".encode()


def _largest_float(column: Arrow) -> float:
    if pa.types.is_struct(column.type):
        return max(map(_largest_float, column.flatten()), default=0)
    if pa.types.is_list(column.type):
        return _largest_float(pc.list_flatten(column))
    return (pc.max(pc.abs(column)).as_py() or 0) if column.type == pa.float64() else 0


def _is_long(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_long, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and (not -(2**63) <= value < 2**64 or float(value) != value)


def first_keys(file: File) -> set[str]:
    """The keys on a file's first line. There are none unless that line is a JSON object."""
    with file.unpacked() as stream:
        first = _parsed([stream.read(_BLOCK_BYTES // 8).lstrip().partition(b"\n")[0]])
    return set() if isinstance(first, Exception) else set(first.column_names)
