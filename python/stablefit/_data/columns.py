"""Batches of typed columns, from arrays, data frames and Arrow.

Whatever its container, a column becomes floats or `Labels`. Its type decides which: text is never
parsed into numbers here.
"""

import os
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from stablefit._backend import cuda
from stablefit._backend.packed import Packed, is_sparse
from stablefit._data.device import OnDevice
from stablefit._data.disk import mappings, row_blocks
from stablefit._data.schema import MAX_COLUMNS
from stablefit._utils.types import Array, Arrow, TableLike
from stablefit._utils.validation import as_floats, check_width, declared_shape

# The type of a boolean column. It can hold NaN, and it never widens the other columns' precision.
FLAG = np.float16
_BLOCK_VALUES = 1 << 21

LazyKind = Literal["delta", "dataset", "stream"]
# Other libraries' tables are known by an attribute of their class, so that none is imported.
# The first match decides.
_LAZY_KINDS: dict[str, LazyKind | None] = {
    "to_pyarrow_dataset": "delta",  # a Delta Lake table
    "get_fragments": "dataset",  # an Arrow dataset
    "scan_batches": "stream",  # an Arrow scanner
    "dtype": None,  # an array or a series, which may offer an Arrow stream too
    "chunks": None,  # an Arrow column, likewise
    "collect_batches": "stream",  # a polars LazyFrame
}


@dataclass(frozen=True)
class Labels:
    """A categorical column: row i has the label `levels[codes[i]]`."""

    levels: list[str | None]  # None is a missing value
    codes: Array


class Batch(NamedTuple):
    """Some consecutive rows, whose columns are converted on demand."""

    n_rows: int
    # column(name, as_labels) reads a column, as labels if they are asked for or its type is such.
    column: Callable[[str, bool], Array | Labels]
    # fault(name, row, what) is the message that a cell holds `what`, such as "NaN" or "infinity".
    fault: Callable[[str, int, str], str]


class Batches(Protocol):
    """A source of rows."""

    names: list[str]
    named: bool  # or else the names are x0, x1 and so on
    matrix: Array | None  # all the rows, if they are one array of floats
    on_disk: bool  # whether the rows may be too many for memory
    most_rows: int | None  # an upper bound on the rows, if the files give one
    parsed: bool  # whether some rows come from text files

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]: ...


class InMemory:
    """An array, a data frame or an Arrow table."""

    parsed = False
    most_rows: int | None = None

    def __init__(
        self, X: TableLike, least_rows: int = 1, sparse: bool = False, first_row: int = 0
    ) -> None:
        self._first_row = first_row  # for messages
        shape = declared_shape(X)
        if len(shape) == 2 and not hasattr(X, "columns"):
            check_width(shape[1], MAX_COLUMNS)  # before a conversion can allocate
        self.frame = as_frame(X)
        self.matrix: Any = None
        if self.frame is None:
            self.matrix = Packed.of(X) if sparse and is_sparse(X) else _matrix(X, least_rows)
        self.n_rows, width = (self.frame if self.matrix is None else self.matrix).shape
        if self.n_rows < least_rows or width == 0:
            raise ValueError(f"X needs at least one row and one column; got shape {shape}.")
        self.named = self.frame is not None
        self.on_disk = bool(mappings(self.matrix))
        self.names = [str(name) for name in self.frame.columns] if self.named else unnamed(width)
        self._positions = {name: j for j, name in enumerate(self.names)}
        if len(self._positions) < width:
            raise ValueError("Two columns of X have the same name as text. Rename them.")

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self.matrix is not None:
            step = _BLOCK_VALUES // len(self.names)
            for number, (block,) in enumerate(row_blocks(self.matrix, step=step)):
                yield self._batch(np.asarray(block).T, len(block), number * step)
        elif self.n_rows:
            yield self._batch(list(self.frame.iter_columns()), self.n_rows, 0)

    def _batch(self, columns: Any, n_rows: int, first_row: int) -> Batch:
        def column(name: str, as_labels: bool) -> Array | Labels:
            found = columns[self._positions[name]]
            if self.named:
                return _from_series(found, as_labels)
            if as_labels:
                raise ValueError("X must be a data frame: the training data had categories.")
            return found

        def fault(name: str, row: int, what: str) -> str:
            shown = repr(name) if self.named else self._positions[name]
            return f"X contains {what} in column {shown}, row {self._first_row + first_row + row}."

        return Batch(n_rows, column, fault)


def unnamed(count: int) -> list[str]:
    return [f"x{j}" for j in range(count)]


def as_frame(X: TableLike) -> Any:
    """X as a narwhals frame, or None if it is no data frame."""
    if type(X).__name__ == "RecordBatch":
        import pyarrow as pa

        X = pa.table(X)
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def lazy_kind(X: TableLike) -> LazyKind | None:
    """The kind of a table that another library reads on demand. None for anything else."""
    if hasattr(type(X), "mapInArrow"):
        raise ValueError("X is a Spark frame. Use sf.spark.fit or sf.spark.weigh.")
    for attribute, kind in _LAZY_KINDS.items():
        if hasattr(type(X), attribute):
            return kind
    return "stream" if hasattr(type(X), "__arrow_c_stream__") and as_frame(X) is None else None


def _matrix(X: TableLike, least_rows: int) -> Array | OnDevice:
    """X, which is not a data frame, as a matrix of floats."""
    if cuda.holds(X):
        return OnDevice.of(X) if X.numel() else np.empty(X.shape[:1] + X.shape[-1:])
    if hasattr(X, "_learn") or isinstance(X, str | os.PathLike):
        raise ValueError("Only a weigher reads files and streams. Load X as an array or a frame.")
    if hasattr(X, "collect") or lazy_kind(X):
        raise ValueError("X is a lazy frame, which only a weigher reads; collect it first.")
    if not (isinstance(X, Sized) or hasattr(X, "__array__")):
        raise ValueError(f"X is a {type(X).__name__}, not an array, a frame or an Arrow stream.")
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data)
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for (row, column), value in np.ndenumerate(X):
            if isinstance(value, str):  # raises, with its place, unless the text is a number
                as_floats(np.array(value, object), f"X, in column {column}, row {row},")
    matrix = check_array(
        X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=least_rows, input_name="X"
    )
    check_width(matrix.shape[1], MAX_COLUMNS)
    return as_floats(matrix, "X")


def _from_series(series: nw.Series[Any], as_labels: bool) -> Array | Labels:
    kind, name = series.dtype, series.name
    if series.implementation.is_pyarrow():
        return from_arrow(series.to_native().combine_chunks(), name, as_labels)
    if kind.is_numeric() and not as_labels:
        if not kind.is_float():
            series = series.cast(nw.Float64)
        return as_floats(series.to_numpy(), f"Column {name!r}")
    values = series.to_list()
    for row in np.flatnonzero(series.is_null().to_numpy()):
        values[row] = None
    types = set(map(type, values)) - {type(None)}
    if as_labels or kind in (nw.Categorical, nw.Enum) or str in types or np.str_ in types:
        seen = {value: code for code, value in enumerate(dict.fromkeys(values))}
        codes = np.fromiter(map(seen.__getitem__, values), np.intp, len(values))
        return _labels(list(seen), codes, kind == nw.Float32)
    if types <= {bool, np.bool_}:
        return np.array(values, FLAG)
    if kind != nw.Object:
        raise _unusable(name, kind)
    return as_floats(np.array(values, object), f"Column {name!r}")


def from_arrow(column: Arrow, name: str, as_labels: bool) -> Array | Labels:
    import pyarrow as pa

    kind = column.type
    if as_labels or holds_labels(kind):
        coded = decoded(column).dictionary_encode("encode")
        return _labels(coded.dictionary.to_pylist(), coded.indices.to_numpy(), kind == "float")
    if not holds_numbers(kind):
        raise _unusable(name, nw.from_native(pa.table([column], [""])).schema[""])
    wanted = "float" if kind in ("halffloat", "float", "bool", "null") else "double"
    if pa.types.is_decimal(kind):
        column = column.cast("string")  # the direct cast does not round to the nearest
    numbers = column.cast(wanted, safe=False).to_numpy(zero_copy_only=False)
    return numbers.astype(FLAG) if kind in ("bool", "null") else numbers


def holds_labels(kind: Arrow) -> bool:
    return kind in ("string", "large_string", "string_view") or str(kind).startswith("dictionary")


def holds_numbers(kind: Arrow) -> bool:
    return str(kind).startswith(("int", "uint", "halffloat", "float", "double", "decimal")) or (
        kind in ("bool", "null")
    )


def decoded(column: Arrow) -> Arrow:
    """The same values, in a type that all of Arrow's functions take."""
    import pyarrow as pa

    if isinstance(column, pa.DictionaryArray):
        return decoded(column.dictionary).take(column.indices)
    text = column.type in ("string_view", "binary", "large_binary", "null")
    return column.cast("large_string") if text else column


def label_text(value: object, single: bool = False) -> str | None:
    """The name of a value's level, or None for a missing value.

    1.0 is named "1", so that integer and float columns agree. `single` says that a float came
    from a float32 column, and is to be written with that type's digits.
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or value != value:
        return None
    return str(np.float32(value) if single and isinstance(value, float) else value)


def _labels(values: Sequence[object], codes: Array, single: bool) -> Labels:
    return Labels([label_text(value, single) for value in values], codes)


def _unusable(name: str, kind: object) -> ValueError:
    return ValueError(
        f"Column {name!r} has type {kind}. Convert it to numbers or to a category, or drop it."
    )
