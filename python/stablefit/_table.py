"""Arrays and data frames as one numeric matrix, with a 0/1 column for each level of a category."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from stablefit._validation import (
    Array,
    as_floats,
    check_finite,
    check_width,
    label_codes,
    relative_weights,
)

MAX_COLUMNS = 4096
_MAX_ENVIRONMENTS = 256


@dataclass(frozen=True)
class Category:
    levels: list[str]
    shares: Array  # of the training rows


@dataclass(frozen=True)
class Schema:
    """The input's columns. Each is a number (None) or a category."""

    columns: list[str]
    categories: list[Category | None]

    @cached_property
    def names(self) -> list[str]:
        """The names of the matrix's columns."""
        return [
            name
            for column, category in zip(self.columns, self.categories, strict=True)
            for name in ([f"{column}={v}" for v in category.levels] if category else [column])
        ]

    @cached_property
    def sources(self) -> Array:
        """For each column of the matrix, the input column that it came from."""
        widths = [len(category.levels) if category else 1 for category in self.categories]
        return np.repeat(np.arange(len(widths)), widths)


def learn_table(estimator: Any, X: Any, sample_weight: Any) -> tuple[Array, Array | None, Schema]:
    """Read training data as (matrix, relative weights, schema), and set ``n_features_in_``."""
    data = _open(X)
    validate_data(estimator, X if _is_frame(data) else data, skip_check_array=True)
    base = relative_weights(sample_weight, len(data))
    if _is_frame(data):
        columns = [str(name) for name in data.columns]
        schema = Schema(columns, [_learn_category(series, base) for series in data.iter_columns()])
        counts = np.bincount(schema.sources)
        detail = f" once encoded ({columns[counts.argmax()]!r} has {counts.max():,} levels)"
        check_width(len(schema.sources), MAX_COLUMNS, detail)
    else:
        schema = Schema([f"x{j}" for j in range(data.shape[1])], [None] * data.shape[1])
    for column, category in zip(getattr(data, "columns", ()), schema.categories, strict=False):
        count = len(category.levels) if category else 0
        if count > max(20, len(data) / 2) or (count > 100 and data[column].dtype == nw.String):
            warnings.warn(
                f"Column {column!r} has {count:,} different labels, and each becomes a column. "
                "If it holds identifiers, dates or numbers, drop it or convert it.",
                stacklevel=3,
            )
    return _encode(data, schema), base, schema


def read_table(estimator: Any, X: Any, schema: Schema) -> Array:
    """Read new rows as the training data was read."""
    data = _open(X)
    validate_data(estimator, X if _is_frame(data) else data, skip_check_array=True, reset=False)
    return _encode(data, schema)


def target_column(estimator: Any, y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    column = column_or_1d(y, warn=True)
    if len(column) != n_rows:
        raise ValueError(f"y has {len(column)} rows, but X has {n_rows}.")
    return column


def read_environments(values: Any, n_rows: int, base: Array | None) -> tuple[Array, Array]:
    """The environments' sorted labels, and each row's position among them."""
    labels, codes = label_codes(values, "environments")
    if len(codes) != n_rows:
        raise ValueError(f"environments has {len(codes)} rows, but X has {n_rows}.")
    count = np.count_nonzero(np.bincount(codes, base))
    if not 2 <= count <= _MAX_ENVIRONMENTS:
        raise ValueError(
            f"environments must have from 2 to {_MAX_ENVIRONMENTS} labels with weight; "
            f"got {count:,}."
        )
    return labels, codes


def _is_frame(data: Any) -> bool:
    return isinstance(data, nw.DataFrame)


def _open(X: Any) -> Any:
    """A narwhals frame, or else a float matrix."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:  # before a conversion can allocate
        check_width(shape[1], MAX_COLUMNS)
    data = nw.from_native(X, eager_only=True, pass_through=True)
    if _is_frame(data):
        if 0 in data.shape:
            raise ValueError(f"X needs at least one row and one column; got shape {data.shape}.")
        return data
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame; collect it first.")
    if isinstance(X, np.ma.MaskedArray):
        X = as_floats(X, "X")
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for (row, column), value in np.ndenumerate(X):
            if isinstance(value, str):
                as_floats(np.array(value, object), f"X, in column {column}, row {row},")
    matrix = check_array(X, dtype="numeric", ensure_all_finite=False, input_name="X")
    check_width(matrix.shape[1], MAX_COLUMNS)
    return as_floats(matrix, "X")


def _numbers(series: Any) -> Array | None:
    """The column's values if they are numbers or booleans, and None if they are labels."""
    if series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Object):
        _refuse_missing(series)
        if series.dtype in (nw.Int128, nw.UInt128):
            series = series.cast(nw.Float64)
        return as_floats(series.to_numpy(), f"Column {series.name!r}")
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        return None
    raise ValueError(
        f"Column {series.name!r} has type {series.dtype}. Convert it to numbers or to a category, "
        "or drop it."
    )


def _refuse_missing(series: Any) -> None:
    if series.null_count():
        row = np.argmax(series.is_null().to_numpy())
        raise ValueError(f"X contains a missing value (NaN) in column {series.name!r}, row {row}.")


def _labels(series: Any) -> tuple[list[str], Array]:
    """The distinct labels as text, sorted, and each row's position among them."""
    _refuse_missing(series)
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in series.to_list()])
    text = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in seen]
    levels, position = np.unique(np.array(text, dtype=object), return_inverse=True)
    return levels.tolist(), position[codes]


def _learn_category(series: Any, base: Array | None) -> Category | None:
    if _numbers(series) is not None:
        return None
    levels, codes = _labels(series)
    mass = np.bincount(codes, base)
    return Category([levels[i] for i in np.flatnonzero(mass)], mass[mass > 0] / mass.sum())


def _indicators(series: Any, category: Category, out: Array) -> None:
    """Fill `out` with 0/1 columns. An unknown level gets the training shares: an average level."""
    levels, codes = _labels(series)
    known = {level: i for i, level in enumerate(category.levels)}
    position = np.array([known.get(level, -1) for level in levels])[codes]
    np.equal(position[:, None], np.arange(len(known)), out=out)
    if unknown := [level for level in levels if level not in known]:
        out[position < 0] = category.shares
        warnings.warn(
            f"Column {series.name!r} has {len(unknown)} level(s) with no training rows, such as "
            f"{unknown[0]!r}. They are treated as an average of the known levels.",
            stacklevel=2,
        )


def _encode(data: Any, schema: Schema) -> Array:
    if not _is_frame(data):
        if any(schema.categories):
            raise ValueError("X must be a data frame: the training data had categorical columns.")
        check_finite(data)
        return data
    dtypes = set(data.schema.dtypes())
    single = nw.Float32 in dtypes and dtypes <= {nw.Float32, nw.Boolean, nw.String, nw.Categorical}
    shape = (len(data), len(schema.sources))
    matrix = np.empty(shape, np.float32 if single else np.float64, order="F")
    starts = np.searchsorted(schema.sources, np.arange(len(schema.columns)))
    for series, category, j in zip(data.iter_columns(), schema.categories, starts, strict=True):
        if category:
            _indicators(series, category, matrix[:, j : j + len(category.levels)])
        elif (numbers := _numbers(series)) is not None:
            matrix[:, j] = numbers
        else:
            raise ValueError(f"Column {series.name!r} holds labels, but was numeric in training.")
    check_finite(matrix, schema.names)
    return matrix
