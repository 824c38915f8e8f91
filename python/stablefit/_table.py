"""Arrays and data frames as one numeric matrix, with a 0/1 column for each level of a category."""

import os
import warnings
from collections import Counter
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from stablefit._disk import release
from stablefit._schema import MAX_COLUMNS, Category, Schema
from stablefit._team import ALONE, Team
from stablefit._validation import (
    Array,
    as_floats,
    check_finite,
    check_weights,
    check_width,
    label_codes,
)

MAX_ENVIRONMENTS = 256


def learn_table(
    estimator: Any, X: Any, sample_weight: Any, team: Team = ALONE
) -> tuple[Array, Array | None, Schema]:
    """Read training data as (matrix, relative weights, schema), and set ``n_features_in_``."""
    with team.together():
        data = _open(X, least_rows=int(team.size == 1))
        validate_data(estimator, X if _is_frame(data) else data, skip_check_array=True)
    base = relative_weights(sample_weight, len(data), team)
    names = data.columns if _is_frame(data) else [f"x{j}" for j in range(data.shape[1])]
    columns = [str(name) for name in names]
    check_same_columns(team.gather(columns))
    if not any(team.gather(len(data))):
        raise ValueError("X has no rows on any rank.")
    with team.together():
        masses = [_level_masses(series, base) for series in getattr(data, "iter_columns", list)()]
    shards = [shard for shard in team.gather(masses if len(data) else None) if shard is not None]
    categories = [_category(*column) for column in zip(columns, *shards, strict=False) if masses]
    schema = Schema(columns, categories or [None] * len(columns))
    schema.check_width()
    for column, category in zip(getattr(data, "columns", ()), schema.categories, strict=False):
        count = len(category.levels) if category else 0
        unique = team.size == 1 and count > max(20, len(data) / 2)
        if unique or (count > 100 and data[column].dtype == nw.String):
            warnings.warn(
                f"Column {column!r} has {count:,} different labels, and each becomes a column. "
                "If it holds identifiers, dates or numbers, drop it or convert it.",
                stacklevel=3,
            )
    with team.together():
        matrix = _encode(data, schema) if len(data) else np.empty((0, len(schema.sources)))
    return matrix, base, schema


def relative_weights(sample_weight: Any, n_rows: int, team: Team = ALONE) -> Array | None:
    """Return `sample_weight` in float64 with a largest value of 1, or None if it is None."""
    given = team.gather(sample_weight is not None if n_rows else None)
    if not any(given):
        return None
    if False in given:
        raise ValueError(f"Rank {given.index(False)} has no sample_weight, but others do.")
    weights, largest = np.empty(0), 0.0
    with team.together():
        if n_rows:
            weights, largest = check_weights(sample_weight, n_rows, "sample_weight", team.size > 1)
    largest = max(team.gather(largest))
    if largest == 0:
        raise ValueError("sample_weight is zero in every row of every rank.")
    return np.divide(weights, largest, dtype=np.float64)


def row_count(sample_weight: Any, base: Array | None, n_rows: int) -> float:
    """How many rows a test may assume: the weights' sum if they are counts, or else their ESS."""
    if base is None:
        return n_rows
    given = np.asarray(sample_weight, dtype=np.float64)
    return float(given.sum() if np.all(given % 1 == 0) else base.sum() ** 2 / np.square(base).sum())


def check_same_columns(by_rank: list[list[str]]) -> None:
    for rank, columns in enumerate(by_rank):
        if columns != by_rank[0]:
            odd = sorted(set(columns) ^ set(by_rank[0]))
            detail = f"{odd[0]!r} is on one only" if odd else "their order differs"
            raise ValueError(f"Ranks 0 and {rank} have different columns: {detail}.")


def read_table(estimator: Any, X: Any, schema: Schema) -> Array:
    """Read new rows as the training data was read."""
    data = _open(X)
    if schema.reading and _is_frame(data) and set(schema.columns) <= set(data.columns):
        return _encode(data.select(schema.columns), schema)  # the Stream chose these columns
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
    if not 2 <= count <= MAX_ENVIRONMENTS:
        raise ValueError(
            f"environments must have from 2 to {MAX_ENVIRONMENTS} labels with weight; "
            f"got {count:,}."
        )
    return labels, codes


def _is_frame(data: Any) -> bool:
    return isinstance(data, nw.DataFrame)


def _open(X: Any, least_rows: int = 1) -> Any:
    """A narwhals frame, or else a float matrix."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:  # before a conversion can allocate
        check_width(shape[1], MAX_COLUMNS)
    data = nw.from_native(X, eager_only=True, pass_through=True)
    if _is_frame(data):
        if len(data) < least_rows or not data.columns:
            raise ValueError(f"X needs at least one row and one column; got shape {data.shape}.")
        return data
    if hasattr(X, "_reader") or isinstance(X, str | os.PathLike):
        raise ValueError("Only a weigher reads files and streams. Load X as an array or a frame.")
    if hasattr(X, "collect"):
        raise ValueError("X is a lazy frame; collect it first.")
    if isinstance(X, np.ma.MaskedArray):
        X = as_floats(X, "X")
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for (row, column), value in np.ndenumerate(X):
            if isinstance(value, str):
                as_floats(np.array(value, object), f"X, in column {column}, row {row},")
    matrix = check_array(
        X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=least_rows, input_name="X"
    )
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


def _level_masses(series: Any, base: Array | None) -> dict[str, float] | None:
    if len(series) == 0 or _numbers(series) is not None:
        return None
    levels, codes = _labels(series)
    return dict(zip(levels, np.bincount(codes, base).tolist(), strict=True))


def _category(column: str, *shards: dict[str, float] | None) -> Category | None:
    if all(shard is None for shard in shards):
        return None
    if None in shards:
        raise ValueError(f"Column {column!r} holds numbers on one rank and labels on another.")
    masses: Counter[str] = Counter()
    for shard in shards:
        masses.update(shard)
    return Category.of(masses)


def warn_of_unknown(column: str, levels: list[str]) -> None:
    warnings.warn(
        f"Column {column!r} has {len(levels)} level(s) with no training rows, such as "
        f"{levels[0]!r}. They are treated as an average of the known levels.",
        stacklevel=3,
    )


def _indicators(series: Any, category: Category, out: Array) -> None:
    """Fill `out` with 0/1 columns. An unknown level gets the training shares: an average level."""
    levels, codes = _labels(series)
    known = {level: i for i, level in enumerate(category.levels)}
    position = np.array([known.get(level, -1) for level in levels])[codes]
    np.equal(position[:, None], np.arange(len(known)), out=out)
    if unknown := [level for level in levels if level not in known]:
        out[position < 0] = category.shares
        warn_of_unknown(series.name, unknown)


def _encode(data: Any, schema: Schema) -> Array:
    if not _is_frame(data):
        if any(schema.categories):
            raise ValueError("X must be a data frame: the training data had categorical columns.")
        check_finite(data, after_block=lambda: release(data))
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
