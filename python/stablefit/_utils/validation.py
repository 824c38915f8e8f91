"""Checks of arrays and options, with errors that name the cause."""

import math
from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from stablefit._utils.types import Array

MAX_KERNEL_COLUMNS = 16_384
_LABEL_SAMPLE, _FEW_LABELS = 512, 16
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def declared_shape(values: object) -> tuple[int, ...]:
    """The shape of an array, a frame or a sparse matrix, without converting it. Otherwise ()."""
    return getattr(values, "shape", ())


def as_floats(values: ArrayLike, name: str) -> Array:
    """Return an aligned float32 or float64 array, without a copy if `values` is one."""
    if type(values) is np.ndarray and values.dtype in _FLOATS and values.flags.aligned:
        return values
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill or drop them.")
    if hasattr(values, "tocsr"):
        raise ValueError(f"{name} must be a dense array here; got a sparse one. Call toarray().")
    try:
        by_dlpack = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
        array = np.from_dlpack(cast(Any, values)) if by_dlpack else np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise ValueError(f"its dtype is {array.dtype}")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        array = array.astype(np.float32 if narrow else np.float64, copy=False)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of real numbers: {error}") from None
    return array if array.flags.aligned else array.copy()


def check_width(n_columns: int, limit: int, detail: str = "") -> None:
    if n_columns > limit:
        raise ValueError(
            f"X has {n_columns:,} columns{detail}, and the limit is {limit:,}: memory grows with "
            "the square of that number. Select or compress the columns first."
        )


def check_shorter_side(n_rows: int, n_columns: int, name: str = "X") -> None:
    if min(n_rows, n_columns) > MAX_KERNEL_COLUMNS:
        raise ValueError(
            f"{name} has {n_rows:,} rows and {n_columns:,} columns, and the limit is "
            f"{MAX_KERNEL_COLUMNS:,} on the shorter side: memory grows with the square of that "
            "number. Use fewer rows at a time, or select or compress the columns."
        )


def check_covariance_shapes(
    x: Sequence[int], y: Sequence[int] | None, names: tuple[str, str]
) -> None:
    """Check the shapes `x` and `y` of a covariance's arguments. Errors call them by `names`."""
    if len(x) < 2 or 0 in x:
        raise ValueError(
            f"{names[0]} must be two-dimensional, or a batch of such matrices, with at least one "
            f"row and column; got shape {tuple(x)}."
        )
    if y is None:
        check_width(x[-1], MAX_KERNEL_COLUMNS)
    elif tuple(y[:-1]) != tuple(x[:-1]) or y[-1] == 0:
        raise ValueError(
            f"{names[1]} must have the shape of {names[0]}, {tuple(x)}, but for its number of "
            f"columns; got {tuple(y)}."
        )
    elif x[-1] * y[-1] > MAX_KERNEL_COLUMNS**2:
        raise ValueError(
            f"The cross-covariance would be {x[-1]:,} × {y[-1]:,}, and the limit is "
            f"{MAX_KERNEL_COLUMNS:,}² values. Take the columns in blocks."
        )


def indexed(name: str, index: Sequence[int]) -> str:
    """The name of one matrix in a batch, such as "X[3, 0]"."""
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def check_finite(
    X: Array,
    names: Sequence[object] | None = None,
    name: str = "X",
    after_block: Callable[[], None] = lambda: None,
) -> None:
    """Raise a ValueError that locates the first NaN or infinity in a vector or matrix."""
    step = max(1, (1 << 18) // max(math.prod(X.shape[1:]), 1))
    for start in range(0, len(X), step):
        finite = np.isfinite(block := np.asarray(X[start : start + step]))
        after_block()
        if finite.all():
            continue
        row, *rest = (int(index) for index in np.argwhere(~finite)[0])
        kind = "NaN" if np.isnan(block[(row, *rest)]) else "infinity"
        column = f"column {names[rest[0]] if names else rest[0]!r}, " if rest else ""
        raise ValueError(f"{name} contains {kind} in {column}row {start + row}.")


def as_vector(values: ArrayLike, n_rows: int, name: str) -> Array:
    vector = as_floats(values, name)
    if vector.shape != (n_rows,):
        raise ValueError(
            f"{name} must have shape ({n_rows},), one value for each row; got {vector.shape}."
        )
    return vector


def check_weights(
    values: ArrayLike, n_rows: int, name: str, may_be_zero: bool = False
) -> tuple[Array, float]:
    """Return valid row weights and the largest of them."""
    if isinstance(values, str):
        raise ValueError(f"{name} must hold a value for each row, as X[{values!r}] does.")
    weights = as_vector(values, n_rows, name)
    smallest, largest = float(weights.min()), float(weights.max())
    if not (smallest >= 0 and largest < np.inf):
        check_finite(weights, name=name)
        raise ValueError(f"{name} is negative in row {np.argmax(weights < 0)}.")
    if largest == 0 and not may_be_zero:
        raise ValueError(f"{name} is zero in every row; at least one weight must be positive.")
    return weights, largest


def unmasked(values: ArrayLike) -> ArrayLike:
    """A masked array as a plain one, with NaN or None where it is masked. Others as they are."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind == "f":
        return values.filled(np.nan)
    return np.where(values.mask, np.array(None), values.data.astype(object))


def is_missing(values: Array) -> Array:
    """Where an array of any type has NaN, None or pandas' NA."""
    if values.dtype.kind != "O":
        return values != values
    # Comparing pandas' NA gives NA, which has no truth value, so the results are tested with `is`.
    equals_itself = [value is not None and value == value for value in values.flat]
    missing = [not (result is True or result is np.True_) for result in equals_itself]
    return np.reshape(missing, values.shape)


def label_codes(values: ArrayLike, name: str) -> tuple[Array, Array]:
    """The distinct labels of a vector, sorted, and each row's position among them."""
    labels = np.asarray(unmasked(values))
    if labels.ndim != 1 or len(labels) == 0:
        raise ValueError(f"{name} must hold one label for each row; got shape {labels.shape}.")
    if labels.dtype.kind == "f":
        check_finite(labels, name=name)
    elif labels.dtype.kind == "O":
        for row in np.flatnonzero(is_missing(labels))[:1]:
            raise ValueError(f"{name} has a missing label in row {row}: {labels[row]!r}.")
    try:
        return _few_label_codes(labels) or np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} mixes labels that cannot be sorted: {error}.") from None


def _few_label_codes(labels: Array) -> tuple[Array, Array] | None:
    """By comparisons and with no sort, if a sample of many rows shows all of a few labels."""
    if len(labels) < 8 * _LABEL_SAMPLE or labels.dtype.kind not in "biufU":
        return None
    levels = np.unique(labels[:: len(labels) // _LABEL_SAMPLE])
    if len(levels) > _FEW_LABELS:
        return None
    codes, matched = np.zeros(len(labels), np.uint8), 0
    for code, level in enumerate(levels):
        same = labels == level
        matched += int(np.count_nonzero(same))
        codes += same.view(np.uint8) * np.uint8(code)
    return (levels, codes.astype(np.intp)) if matched == len(labels) else None


def looks_like_classes(levels: Array) -> bool:
    """Whether distinct values are labels, two numbers, or up to 20 whole numbers."""
    numbers = np.array(levels.tolist())
    if numbers.dtype.kind not in "iuf" or len(levels) == 2:
        return True
    return len(levels) <= 20 and bool(np.all(numbers % 1 == 0))


def members(codes: Array) -> list[Array]:
    """For each code from 0 up, the positions of the rows that have it."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _column_order(values: object, axis: str, columns: Sequence[object]) -> list[int] | slice:
    """The index that puts one axis of `values` in the order of `columns`.

    `axis` is "index" or "columns". If that is a pandas index that names exactly these columns, they
    are matched by name. Otherwise they are matched by position.
    """
    labels: Any = getattr(values, axis, None)
    if hasattr(labels, "tolist") and len(labels) == len(columns):
        position = {str(label): i for i, label in enumerate(labels)}
        if set(position) == set(map(str, columns)):
            return [position[str(column)] for column in columns]
    return slice(None)


def _python_values(values: object) -> Any:
    """An array, a series or a tensor as a list of Python values. Anything else as it is."""
    return values.tolist() if hasattr(values, "tolist") else values


def label_numbers(groups: object, n_columns: int) -> list[int]:
    """Turn one hashable label for each column into integers. torch.compile can trace this."""
    labels = _python_values(groups)
    if (
        isinstance(labels, (str, dict, set))
        or not isinstance(labels, Collection)
        or any(isinstance(label, (list, set, dict, np.ndarray)) for label in labels)
    ):
        raise ValueError(
            "groups must be a sequence with one label for each column, such as [0, 0, 1]."
        )
    if len(labels) != n_columns:
        raise ValueError(f"groups has {len(labels)} labels, but X has {n_columns} columns.")
    # A tensor of one value is hashed by its identity, so two equal ones would count as different.
    plain = (label if isinstance(label, (int, str)) else _python_values(label) for label in labels)
    seen: dict[object, int] = {}
    return [seen.setdefault(label, len(seen)) for label in plain]


def group_codes(groups: object, columns: Sequence[object]) -> Array:
    """An integer for each column, equal for the columns of one group."""
    codes = np.array(label_numbers(groups, len(columns)), dtype=np.int64)
    return codes[_column_order(groups, "index", columns)]


def group_labels(groups: object, columns: Sequence[object]) -> list[str | int]:
    """Each column's group label, or its group code unless all labels are strings or integers."""
    labels = list(_python_values(groups))
    if not all(isinstance(label, str | int) for label in labels):
        return list(group_codes(groups, columns).tolist())
    order = np.arange(len(columns))[_column_order(groups, "index", columns)]
    return [labels[i] for i in order]


def check_pair_weights(values: ArrayLike, columns: Sequence[object]) -> Array:
    """A symmetric, non-negative float64 matrix, in the order of `columns`."""
    n_columns = len(columns)
    weights = as_floats(values, "pair_weights").astype(np.float64, copy=False)
    if weights.shape != (n_columns, n_columns):
        raise ValueError(
            f"pair_weights must have shape ({n_columns}, {n_columns}); got {weights.shape}."
        )
    weights = weights[_column_order(values, "index", columns)]
    weights = weights[:, _column_order(values, "columns", columns)]
    check_finite(weights, name="pair_weights")
    for problem, bad in [
        ("negative", weights < 0),
        ("not symmetric", np.abs(weights - weights.T) > 1e-6 * np.abs(weights)),
    ]:
        if bad.any():
            j, k = np.argwhere(bad)[0]
            raise ValueError(f"pair_weights is {problem} at [{j}, {k}].")
    return weights / 2 + weights.T / 2


def check_spectrum_shapes(
    n_columns: int, frequencies: Sequence[int], phases: Sequence[int], *, projection: bool = False
) -> None:
    """A projection has one phase for each feature, and `rff` one for each frequency."""
    if len(frequencies) != 2 or frequencies[0] != n_columns or frequencies[1] == 0:
        raise ValueError(
            f"frequencies must have shape ({n_columns}, k), a row for each column of the input; "
            f"got {tuple(frequencies)}."
        )
    expected = tuple(frequencies[1:] if projection else frequencies)
    if tuple(phases) != expected:
        raise ValueError(f"phases must have shape {expected}; got {tuple(phases)}.")


def check_weight_limits(
    min_ess: float, min_weight: float, max_weight: float | None
) -> tuple[float, float, float]:
    high = np.inf if max_weight is None else max_weight
    check_number(min_ess, "min_ess", 0, 1)
    check_number(min_weight, "min_weight", 0, 1)
    check_number(high, "max_weight", 1, np.inf)
    return float(min_ess), float(min_weight), float(high)


def check_number(
    value: object, name: str, low: float, high: float | None = None, *, integer: bool = False
) -> None:
    """Require low <= value <= high. Without `high`, the value must be finite."""
    if isinstance(value, Real) and not isinstance(value, bool):
        below_high = value < np.inf if high is None else value <= high  # false for NaN
        if below_high and not value < low and (isinstance(value, Integral) or not integer):
            return
    kind = "an integer" if integer else "a number"
    span = f"of at least {low}" if high in (None, np.inf) else f"from {low} to {high}"
    raise ValueError(f"{name} must be {kind} {span}; got {value!r}.")


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
