"""Parts that other libraries read: Arrow datasets, Delta tables, JSON lines and lazy frames."""

import io
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyarrow import dataset, fs, json

from stablefit._io.batches import BatchFile, batch_rows
from stablefit._io.folders import File
from stablefit._io.parts import BatchesPart, Part, share
from stablefit._utils.extras import require
from stablefit._utils.types import Arrow

_JSON_BYTES = 1 << 23


class DatasetPart:
    """Piece `index` of `count` of a pyarrow dataset's fragments."""

    first_row, named = 0, True

    def __init__(self, table: Arrow, label: str, note: str, index: int = 0, count: int = 1) -> None:
        self.label, self.note, self.schemas, self._table = label, note, [table.schema], table
        if count > 1:
            found = list(table.get_fragments())
            own = [found[i] for i in share(range(len(found)), index, count)]
            self._table = dataset.FileSystemDataset(own, table.schema, table.format)

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        return self._table.to_batches(
            columns=columns,
            batch_size=batch_rows(len(columns)),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )


class ArrowFilePart:
    """An Arrow IPC file or stream, or an ORC file."""

    first_row, named = 0, True

    def __init__(self, file: File, kind: str) -> None:
        self.label, self.note = file.label, "ORC" if kind == "orc" else "Arrow"
        self._file, self._is_stream = file, file.start().startswith(b"\xff")
        self._format = dataset.OrcFileFormat() if kind == "orc" else dataset.IpcFileFormat()
        with file.open() as opened:
            if self._is_stream:
                self.schemas = [pa.ipc.open_stream(opened).schema]
            else:
                self.schemas = [self._format.make_fragment(opened).physical_schema]

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        with self._file.open() as opened:
            if self._is_stream:
                yield from (batch.select(columns) for batch in pa.ipc.open_stream(opened))
            else:
                yield from self._format.make_fragment(opened).to_batches(
                    columns=columns, batch_size=batch_rows(len(columns)), use_threads=False
                )


def delta_part(table: Any, store: BatchFile, index: int = 0, count: int = 1) -> Part | None:
    """The current rows of a DeltaTable, or of the one at a path or URL."""
    require("deltalake", "delta", f"Reading the Delta table {table}")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError, DeltaProtocolError

    label = table if isinstance(table, str) else table.table_uri
    try:
        table = DeltaTable(table) if isinstance(table, str) else table
        local = os.path.isdir(label) and fs.SubTreeFileSystem(
            os.path.abspath(label), fs.LocalFileSystem()
        )
        try:
            found = table.to_pyarrow_dataset(filesystem=local or None)
        except DeltaProtocolError:  # deletion vectors or renamed columns, which only a scan reads
            return None if index else BatchesPart(batches_of(table.scan()), label, store, "Delta")
    except DeltaError as error:
        raise ValueError(f"Cannot read the Delta table {label}: {error}") from None
    return DatasetPart(found, label, "Delta", index, count)


def json_part(file: File, store: BatchFile) -> Part:
    """One object on each line. A key that a line lacks is a gap."""

    def tables() -> Iterator[Arrow]:
        with file.unpacked() as stream:
            lines, first = io.BufferedReader(stream), 1
            for block in iter(partial(lines.readlines, _JSON_BYTES), []):
                text = b"".join(block)
                try:
                    options = json.ReadOptions(block_size=len(text) + 1)
                    yield json.read_json(pa.BufferReader(text), options)
                except pa.ArrowInvalid as error:
                    raise ValueError(
                        f"{file.label} must have one JSON object on each line, and one type for "
                        f"each key. Counting rows from 0 at line {first:,}: {error}"
                    ) from None
                first += len(block)

    return BatchesPart(tables(), file.label, store, "JSON lines", ragged=True)


def batches_of(lazy: Any) -> Iterator[Arrow]:
    """Of a polars lazy frame, or of anything with the Arrow stream interface."""
    try:
        if hasattr(type(lazy), "collect_batches"):
            yield lazy.clear().collect()
            yield from lazy.collect_batches(chunk_size=batch_rows(len(lazy.collect_schema())))
        else:
            reader = pa.RecordBatchReader.from_stream(
                lazy.to_reader() if hasattr(type(lazy), "scan_batches") else lazy
            )
            yield reader.schema.empty_table()
            yield from reader
    except MemoryError:
        raise
    except Exception as error:  # each engine has errors of its own
        raise ValueError(f"Cannot read the {type(lazy).__name__}: {error}") from error
