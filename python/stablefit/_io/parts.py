"""The pieces of a source that have types of their own: Parquet, arrays and batches."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import loadmat

from stablefit._data.columns import as_frame, unnamed
from stablefit._data.disk import walk
from stablefit._io.batches import BatchFile, batch_rows
from stablefit._io.options import MAX_INPUT_COLUMNS
from stablefit._utils.types import Array, Arrow, TableLike
from stablefit._utils.validation import check_width


class Part(Protocol):
    label: str
    first_row: int
    named: bool
    schemas: list[Arrow]

    @property
    def note(self) -> str:
        """How it was read."""

    def batches(self, columns: list[str]) -> Iterator[Arrow]: ...


class ParquetPart:
    """Piece `index` of `count` of a file's row groups, with the columns that its folders name."""

    note, named = "Parquet", True

    def __init__(self, path: Path, constants: Mapping[str, Arrow], index: int, count: int) -> None:
        self.label = str(path)
        with self._open() as file:
            schema, metadata = file.schema_arrow, file.metadata
        self._groups = share(range(metadata.num_row_groups), index, count)
        self.first_row = sum(metadata.row_group(i).num_rows for i in range(self._groups.start))
        self._constants = {k: v for k, v in constants.items() if k not in schema.names}
        added = [(name, value.type) for name, value in self._constants.items()]
        self.schemas = [pa.schema([*schema, *added], schema.metadata)]

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        stored = [name for name in columns if name not in self._constants]
        with self._open() as file:
            for group in self._groups:  # one at a time, or the reader holds on to them all
                for batch in file.iter_batches(batch_rows(len(columns)), [group], stored):
                    for name, value in self._constants.items():
                        batch = batch.append_column(name, pa.repeat(value, len(batch)))
                    yield batch.select(columns)

    def _open(self) -> Arrow:
        return parquet.ParquetFile(
            pa.OSFile(os.fsencode(self.label)),
            buffer_size=1 << 18,
            pre_buffer=False,
            page_checksum_verification=True,
        )


class ArrayPart:
    note = "array"

    def __init__(self, array: Array, label: str, index: int = 0, count: int = 1) -> None:
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        if array.ndim != (1 if array.dtype.names else 2) or array.dtype.kind not in "biufVU":
            raise ValueError(
                f"{label} must be a matrix of real numbers; it has shape {array.shape} and type "
                f"{array.dtype}."
            )
        check_width(len(array.dtype.names or range(array.shape[1])), MAX_INPUT_COLUMNS)
        rows = share(range(len(array)), index, count)
        self.label, self.first_row, self.array = label, rows.start, array[rows.start : rows.stop]
        names = array.dtype.names or unnamed(array.shape[1])
        self.named = bool(array.dtype.names)
        self._keys = {n: n if self.named else (..., j) for j, n in enumerate(names)}
        self.schemas = [self._batch(array[:0], list(names)).schema]

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        for (block,) in walk(self.array, step=batch_rows(len(self._keys)) // 8):
            yield self._batch(block, columns)

    def _batch(self, block: Array, columns: list[str]) -> Arrow:
        arrays = (block[self._keys[name]] for name in columns)
        native = [
            a.astype(np.float32 if a.dtype == np.float16 else a.dtype.newbyteorder("="))
            for a in arrays
        ]
        return pa.record_batch(native, names=columns)


def matlab_table(path: Path) -> Arrow:
    """A .mat file's numeric variables side by side. A matrix `m` gives m0, m1 and so on."""
    try:
        variables = {k: v for k, v in loadmat(path).items() if not k.startswith("__")}
    except Exception as error:  # SciPy raises many types for a damaged file
        raise ValueError(f"{path} is not a MATLAB file of version 5 to 7: {error}") from None
    n_rows = max((value.shape[0] for value in variables.values()), default=0)
    columns = {}
    for name, value in variables.items():
        matrix = value.T if value.shape == (1, n_rows) else value
        if (
            not isinstance(matrix, np.ndarray)
            or matrix.dtype.kind not in "biuf"
            or (matrix.ndim != 2 or len(matrix) != n_rows)
        ):
            raise ValueError(f"{path}: {name!r} is not a dense matrix of {n_rows:,} rows.")
        for j, column in enumerate(matrix.T):
            columns[name if matrix.shape[1] == 1 else f"{name}{j}"] = column
    return pa.table(columns)


class BatchesPart:
    """Arrays, frames or Arrow batches. They are stored as they come, so once is enough."""

    first_row = 0

    def __init__(
        self, items: Iterable[TableLike], label: str, store: BatchFile, note: str = "batches"
    ) -> None:
        self.label, self._store, self.note = label, store, note
        self.named = False
        self.schemas: list[Arrow] = []
        self._keys: list[tuple[int, int]] = []
        for number, item in enumerate(items):
            table = _as_table(item, f"Batch {number}")
            self.named |= not isinstance(item, np.ndarray)
            if table.schema not in self.schemas:
                self.schemas.append(table.schema)
            self._keys += map(store.put, table.to_batches(batch_rows(table.num_columns)))

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        return (self._store.get(key).select(columns) for key in self._keys)


def _as_table(item: TableLike, label: str) -> Arrow:
    if (frame := as_frame(item)) is not None:
        columns = {}
        for series in frame.iter_columns():
            try:
                empty = series.null_count() == len(series)  # so its type means nothing
                columns[str(series.name)] = pa.nulls(len(series)) if empty else series.to_arrow()
            except pa.ArrowException as error:
                raise ValueError(f"{label} mixes types in {series.name!r}: {error}") from None
        return pa.table(columns)
    if not hasattr(item, "shape"):
        raise ValueError(f"{label} is a {type(item).__name__}, not an array or a data frame.")
    part = ArrayPart(np.asanyarray(item), label)
    return pa.Table.from_batches(part.batches(part.schemas[0].names), part.schemas[0])


def share(items: range, index: int, count: int) -> range:
    """Piece `index` of `count` consecutive pieces that are as even as can be."""
    return items[-(-len(items) * index // count) : -(-len(items) * (index + 1) // count)]
