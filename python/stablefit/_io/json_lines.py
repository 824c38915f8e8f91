"""JSON lines, which pyarrow parses a block at a time so that later lines may bring new keys."""

import io
import re
from bisect import bisect
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json

from stablefit._io.batches import BatchFile
from stablefit._io.file import File
from stablefit._io.parts import BatchesPart
from stablefit._utils.types import Arrow

_BLOCK_BYTES = 1 << 23
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class JsonPart(BatchesPart):
    """A key that a line lacks is a gap."""

    def __init__(self, file: File, store: BatchFile) -> None:
        self.dates: set[str] = set()  # columns of text that starts as dates do
        super().__init__(self._tables(file), file.label, store, "JSON lines", ragged=True)

    def _tables(self, file: File) -> Iterator[Arrow]:
        with file.unpacked() as stream:
            lines, first = io.BufferedReader(stream), 1
            for block in iter(partial(lines.readlines, _BLOCK_BYTES), []):
                if isinstance(table := _parsed(block), Exception):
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
                first, table = first + len(block), _as_written(table, block)
                for name, column in zip(table.column_names, table.columns, strict=True):
                    text = column.drop_null()[:1].to_pylist() if column.type == "string" else []
                    self.dates.update(name for value in text if _DATE.match(value))
                yield table


def _parsed(lines: list[bytes], schema: Arrow = None) -> Arrow:
    """A table, or the error."""
    text = b"".join(lines)
    options = json.ReadOptions(block_size=len(text) + 1), json.ParseOptions(schema)
    try:
        return json.read_json(pa.BufferReader(text), *options)
    except pa.ArrowInvalid as error:
        return error


def _fails_by(lines: list[bytes], last: int) -> bool:
    return isinstance(_parsed(lines[: last + 1]), Exception)


def _as_written(table: Arrow, lines: list[bytes]) -> Arrow:
    """Arrow makes times of some strings, and floats of unsigned 64-bit keys. Undo both."""
    for field, column in zip(table.schema, table.columns, strict=True):
        huge = field.type == pa.float64() and (pc.max(column).as_py() or 0) >= 2**63
        if huge or pa.types.is_timestamp(field.type):
            again = _parsed(lines, pa.schema([(field.name, pa.uint64() if huge else pa.string())]))
            if not isinstance(again, Exception):
                place = table.column_names.index(field.name)
                table = table.set_column(place, field.name, again[field.name])
    return table
