"""Fragments: the files, arrays or runs of batches that together make up a source.

This module has their base class, and those that NumPy and Parquet read.
"""

import io
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.io import loadmat

from stablefit._data.columns import as_frame, unnamed
from stablefit._data.disk import row_blocks
from stablefit._io.batches import BatchFile, batch_rows
from stablefit._io.file import File
from stablefit._io.options import MAX_INPUT_COLUMNS
from stablefit._utils.types import Array, Arrow, TableLike
from stablefit._utils.validation import check_width


class Fragment(ABC):
    """Consecutive rows of a source that are read in one way. A subclass sets what it knows."""

    def __init__(self, label: str, format_name: str) -> None:
        self.label = label  # what messages call it
        self.format_name = format_name
        self.schemas: list[Arrow] = []  # several, if its batches differ in their types
        self.named = True  # otherwise the columns are called x0, x1 and so on
        self.first_row = 0  # in its file, if ranks split that
        self.n_rows: int | None = None  # if known without reading them
        self.delimiter: str | None = None  # only delimited text has one
        self.ragged = False  # whether a column that it lacks counts as missing values
        self.untyped: set[str] = set()  # typed as strings, but they may hold dates or numbers
        self.constants: dict[str, Arrow] = {}  # the columns that come from key=value folders

    @property
    def description(self) -> str:
        """How it was read, for the summary."""
        return self.format_name

    @property
    def n_footer_lines(self) -> int:
        """The lines that were skipped below the table."""
        return 0

    @abstractmethod
    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        """Its rows, with these columns in this order. It may be called again and again."""


class ParquetFragment(Fragment):
    """Piece `index` of `count` of a file's row groups."""

    def __init__(self, file: File, index: int, count: int) -> None:
        super().__init__(file.label, "Parquet")
        self._file = file
        with self._open() as opened:
            self.schemas, metadata = [opened.schema_arrow], opened.metadata
        self._size = metadata.num_rows, metadata.num_row_groups
        self._groups = share(range(metadata.num_row_groups), index, count)
        sizes = [metadata.row_group(i).num_rows for i in range(self._groups.stop)]
        self.first_row = sum(sizes[: self._groups.start])
        self.n_rows = sum(sizes[self._groups.start :])

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        with self._open() as file:
            if (file.metadata.num_rows, file.metadata.num_row_groups) != self._size:
                raise ValueError(f"{self.label} has changed since it was first read.")
            for group in self._groups:  # one at a time, or the reader holds on to them all
                for batch in file.iter_batches(batch_rows(len(columns)), [group], columns):
                    yield batch.select(columns)

    @contextmanager
    def _open(self) -> Iterator[Arrow]:
        with self._file.open() as file:
            yield parquet.ParquetFile(
                file,
                buffer_size=1 << 18,
                pre_buffer=self._file.store is not None,  # few large requests
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # Spark's; in nanoseconds, 9999 wraps around
            )


class Partition(Fragment):
    """A fragment, plus a constant column for each key=value folder whose key it lacks."""

    def __init__(
        self, inner: Fragment, constants: Mapping[str, Arrow], untyped: Set[str] = frozenset()
    ) -> None:
        super().__init__(inner.label, inner.format_name)
        self._inner = inner
        self.named, self.first_row, self.n_rows = inner.named, inner.first_row, inner.n_rows
        self.delimiter, self.ragged = inner.delimiter, inner.ragged
        own = inner.schemas[0].names
        self.constants = {name: value for name, value in constants.items() if name not in own}
        self.untyped = inner.untyped | (self.constants.keys() & untyped)
        added = [(name, value.type) for name, value in self.constants.items()]
        self.schemas = [pa.schema([*schema, *added], schema.metadata) for schema in inner.schemas]

    @property
    def description(self) -> str:
        return self._inner.description

    @property
    def n_footer_lines(self) -> int:
        return self._inner.n_footer_lines

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        stored = [name for name in columns if name not in self.constants]
        for batch in self._inner.batches(stored or self.schemas[0].names[:1]):
            for name, value in self.constants.items():
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
            yield batch.select(columns)


class ArrayFragment(Fragment):
    """Piece `index` of `count` of the rows of a matrix or a structured array."""

    def __init__(self, array: Array, label: str, index: int = 0, count: int = 1) -> None:
        super().__init__(label, "array")
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        if array.ndim != (1 if array.dtype.names else 2) or array.dtype.kind not in "biufVU":
            raise ValueError(
                f"{label} must be a matrix of real numbers; it has shape {array.shape} and type "
                f"{array.dtype}."
            )
        check_width(len(array.dtype.names or range(array.shape[1])), MAX_INPUT_COLUMNS)
        rows = share(range(len(array)), index, count)
        self.first_row, self.array = rows.start, array[rows.start : rows.stop]
        names = array.dtype.names or unnamed(array.shape[1])
        self.named = bool(array.dtype.names)
        self._keys = {n: n if self.named else (..., j) for j, n in enumerate(names)}
        self.schemas = [self._batch(array[:0], list(names)).schema]

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        for (block,) in row_blocks(self.array, step=batch_rows(len(self._keys)) // 8):
            yield self._batch(block, columns)

    def _batch(self, block: Array, columns: list[str]) -> Arrow:
        arrays = (block[self._keys[name]] for name in columns)
        native = [
            a.astype(np.float32 if a.dtype == np.float16 else a.dtype.newbyteorder("="))
            for a in arrays
        ]
        return pa.record_batch(native, names=columns)


def npy_array(file: File) -> Array:
    """A memory map: of the file, or of a temporary copy of a URL's."""
    try:
        if file.store is None:
            return np.load(file.location, mmap_mode="r")
        with tempfile.NamedTemporaryFile() as copy:
            file.store.get_file(file.path, copy.name)
            return np.load(copy.name, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {file.label}: {error}") from None


def matlab_table(file: File) -> Arrow:
    """A .mat file's numeric variables side by side. A matrix `m` gives m0, m1 and so on."""
    path = file.label
    with file.open() as opened:
        content = io.BytesIO(opened.read())
    try:
        variables = {k: v for k, v in loadmat(content).items() if not k.startswith("__")}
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


class BatchesFragment(Fragment):
    """Arrays, frames or Arrow batches. They are copied to `store`, so `items` is iterated once.

    If they are `ragged`, a column that a batch lacks is missing in that batch's rows.
    """

    def __init__(
        self,
        items: Iterable[TableLike],
        label: str,
        store: BatchFile,
        format_name: str = "batches",
        ragged: bool = False,
    ) -> None:
        super().__init__(label, format_name)
        self._store = store
        self.named, self.ragged = False, ragged
        self._keys: list[tuple[int, int]] = []
        for number, item in enumerate(items):
            table = as_table(item, f"Batch {number}")
            self.named |= not isinstance(item, np.ndarray)
            if table.schema not in self.schemas:
                self.schemas.append(table.schema)
            self._keys += map(store.put, table.to_batches(batch_rows(table.num_columns)))

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        for batch in map(self._store.get, self._keys):
            for name in set(columns).difference(batch.schema.names):
                batch = batch.append_column(name, pa.nulls(len(batch)))
            yield batch.select(columns)


def as_table(item: TableLike, label: str) -> Arrow:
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
    fragment = ArrayFragment(np.asanyarray(item), label)
    schema = fragment.schemas[0]
    return pa.Table.from_batches(fragment.batches(schema.names), schema)


def share(items: range, index: int, count: int) -> range:
    """Piece `index` of `count` consecutive pieces that are as even as can be."""
    return items[-(-len(items) * index // count) : -(-len(items) * (index + 1) // count)]
