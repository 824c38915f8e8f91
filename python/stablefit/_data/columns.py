"""Typed batches. Whatever its container, a column is numbers or labels, and nothing is guessed."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from stablefit._backend import cuda
from stablefit._backend.packed import Packed, is_sparse
from stablefit._data.device import OnDevice
from stablefit._data.disk import mappings, walk
from stablefit._data.schema import MAX_COLUMNS
from stablefit._utils.types import Array, Arrow, TableLike
from stablefit._utils.validation import as_floats, check_width

FLAG = np.float16  # true and false: it holds NaN, and leaves the precision to the other columns


@dataclass(frozen=True)
class Labels:
    levels: list[str | None]  # None is a gap
    codes: Array


class Batch(NamedTuple):
    n_rows: int
    column: Callable[[str, bool], Array | Labels]  # by name, and whether it must be labels
    fault: Callable[[str, int, str], str]  # says that a column's row is "NaN", "infinity", ...


class Batches(Protocol):
    names: list[str]
    named: bool  # or else the names are x0, x1 and so on
    matrix: Array | None  # all the rows, if they are one array of floats
    on_disk: bool  # whether they may be too many for memory
    most_rows: int | None  # if files say how many they hold
    parsed: bool  # whether some are text

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]: ...


class InMemory:
    """An array, a data frame or an Arrow table."""

    parsed = False
    most_rows: int | None = None

    def __init__(
        self, X: TableLike, least_rows: int = 1, sparse: bool = False, first_row: int = 0
    ) -> None:
        self._first_row = first_row  # for messages
        shape: tuple[int, ...] = getattr(X, "shape", ())
        if len(shape) == 2 and not hasattr(X, "columns"):
            check_width(shape[1], MAX_COLUMNS)  # before a conversion can allocate
        self.frame = as_frame(X)
        self.matrix: Any = None
        if self.frame is None:
            self.matrix = Packed.of(X) if sparse and is_sparse(X) else _matrix(X, least_rows)
        self.n_rows, width = (self.frame if self.matrix is None else self.matrix).shape
        if self.n_rows < least_rows or width == 0:
            raise ValueError(f"X needs at least one row and one column; got shape {shape}.")
        self.named, self.on_disk = self.frame is not None, bool(mappings(self.matrix))
        self.names = [str(name) for name in self.frame.columns] if self.named else unnamed(width)
        self._positions = {name: j for j, name in enumerate(self.names)}
        if len(self._positions) < width:
            raise ValueError("Two columns of X have the same name as text. Rename them.")

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self.matrix is not None:
            step = (1 << 21) // len(self.names)
            for number, (block,) in enumerate(walk(self.matrix, step=step)):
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


def lazy_kind(X: TableLike) -> str | None:
    """For a table that another library reads on demand: "delta", "dataset" or "stream"."""
    kind = type(X)
    if hasattr(kind, "mapInArrow"):
        raise ValueError("X is a Spark frame. Use sf.spark.fit or sf.spark.weigh.")
    if hasattr(kind, "to_pyarrow_dataset"):
        return "delta"
    if hasattr(kind, "scan_batches") or hasattr(kind, "get_fragments"):
        return "dataset" if hasattr(kind, "get_fragments") else "stream"
    if hasattr(kind, "dtype") or hasattr(kind, "chunks"):  # one column
        return None
    streams = hasattr(kind, "__arrow_c_stream__") and as_frame(X) is None
    return "stream" if streams or hasattr(kind, "collect_batches") else None


def _matrix(X: TableLike, least_rows: int) -> Array | OnDevice:
    if cuda.holds(X):
        return OnDevice.of(X) if X.numel() else np.empty(X.shape[:1] + X.shape[-1:])
    if hasattr(X, "_learn") or isinstance(X, str | os.PathLike):
        raise ValueError("Only a weigher reads files and streams. Load X as an array or a frame.")
    if hasattr(X, "collect") or lazy_kind(X):
        raise ValueError("X is a lazy frame, which only a weigher reads; collect it first.")
    if not (hasattr(X, "__len__") or hasattr(X, "__array__")):
        raise ValueError(f"X is a {type(X).__name__}, not an array, a frame or an Arrow stream.")
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(X.mask, np.nan, X.data)
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for (row, column), value in np.ndenumerate(X):
            if isinstance(value, str):
                as_floats(np.array(value, object), f"X, in column {column}, row {row},")
    matrix = check_array(
        X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=least_rows, input_name="X"
    )
    check_width(matrix.shape[1], MAX_COLUMNS)
    return as_floats(matrix, "X")


def _from_series(series: Any, as_labels: bool) -> Array | Labels:
    kind, name = series.dtype, series.name
    if series.implementation.is_pyarrow():
        return from_arrow(series.to_native().combine_chunks(), name, as_labels)
    if kind.is_numeric() and not as_labels:
        if not kind.is_float():
            series = series.cast(nw.Float64)
        return as_floats(series.to_numpy(), f"Column {name!r}")
    values, gaps = series.to_list(), series.is_null().to_numpy()
    for row in np.flatnonzero(gaps):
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
    if hasattr(column, "dictionary"):
        return decoded(column.dictionary).take(column.indices)
    text = column.type in ("string_view", "binary", "large_binary", "null")
    return column.cast("large_string") if text else column


def label_text(value: Any, single: bool = False) -> str | None:
    """A level's name, or None for a gap. `single` says that a float was a float32."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if value is None or value != value:
        return None
    return str(np.float32(value) if single else value)


def _labels(values: list[Any], codes: Array, single: bool) -> Labels:
    return Labels([label_text(value, single) for value in values], codes)


def _unusable(name: str, kind: object) -> ValueError:
    return ValueError(
        f"Column {name!r} has type {kind}. Convert it to numbers or to a category, or drop it."
    )
