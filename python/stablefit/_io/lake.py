"""Parts that other libraries read: Arrow datasets, Delta tables and lazy frames."""

import os
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import dataset, fs

from stablefit._io.batches import BatchFile, batch_rows
from stablefit._io.file import File
from stablefit._io.parts import BatchesPart, Part, share
from stablefit._utils.extras import require
from stablefit._utils.types import Arrow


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
        times = dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")
        try:
            found = table.to_pyarrow_dataset(filesystem=local or None, parquet_read_options=times)
        except DeltaProtocolError:  # deletion vectors or renamed columns, which only a scan reads
            return None if index else BatchesPart(batches_of(table.scan()), label, store, "Delta")
    except (DeltaError, OSError) as error:
        cause = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())  # it comes in colour
        raise ValueError(f"Cannot read the Delta table {label}: {cause}") from None
    return DatasetPart(found, label, "Delta", index, count)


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
