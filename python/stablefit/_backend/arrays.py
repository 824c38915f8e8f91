"""The arguments and results of the NumPy kernels, and the errors that explain a failure."""

import math
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stablefit._backend import _native
from stablefit._backend.packed import Packed, is_sparse
from stablefit._utils.types import Array, TableLike
from stablefit._utils.validation import (
    MAX_KERNEL_COLUMNS,
    as_floats,
    as_vector,
    check_finite,
    check_shorter_side,
    check_weights,
    check_width,
    declared_shape,
)


def as_matrix(X: TableLike) -> Array:
    rows = as_floats(X, "X")
    check_matrix_shape(rows.shape)
    return rows


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(
            f"X must be two-dimensional, with at least one row and column; got shape {shape}."
        )


def rows_of_loss(X: TableLike, *, by_columns: bool, takes_sparse: bool) -> Array | Packed:
    """X as the loss kernels take it, after checking its size.

    `by_columns` says that the loss must form a (p, p) matrix, and cannot use an (n, n) one instead.
    """
    shape = declared_shape(X)
    if len(shape) != 2:  # otherwise the limits come first, before a conversion can allocate
        X = as_matrix(X)
        shape = X.shape
    check_matrix_shape(shape)
    n, p = shape
    if takes_sparse and is_sparse(X):
        if by_columns or 2 * n > p or n * p > MAX_KERNEL_COLUMNS**2:
            check_width(p, MAX_KERNEL_COLUMNS)
            return Packed.of(X)
        X = X.toarray()  # which is smaller than its covariance
    if by_columns:
        check_width(p, MAX_KERNEL_COLUMNS)
    check_shorter_side(n, p)
    return as_floats(X, "X")


def column_names(X: TableLike, n_columns: int) -> list[object]:
    return list(getattr(X, "columns", range(n_columns)))


def safe_weights(w: ArrayLike | None, n_rows: int, dtype: DTypeLike) -> tuple[Array, float]:
    """Weights whose sums neither overflow nor vanish, and what they were divided by."""
    if w is None:
        return np.ones(n_rows, dtype), 1.0
    weights = as_vector(w, n_rows, "w")
    smallest, largest = _native.extremes(weights)
    if smallest >= 0 and 1e-6 < largest < 1e6:
        return weights, 1.0
    check_weights(weights, n_rows, "w")
    return np.divide(weights, largest, dtype=np.float64), largest


def result_array(
    out: Array | None, shape: tuple[int, ...], dtype: DTypeLike, *inputs: object
) -> Array:
    """`out`, after checking that it can take the result. A new array if it is None."""
    if out is None:
        return np.empty(shape, dtype)
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == dtype):
        got = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ValueError(f"out must be a {np.dtype(dtype)} ndarray of shape {shape}; got {got}.")
    if not (out.flags.c_contiguous and out.flags.aligned and out.flags.writeable):
        raise ValueError("out must be C-contiguous, aligned and writable.")
    if any(np.may_share_memory(out, array) for array in inputs if isinstance(array, np.ndarray)):
        raise ValueError("out must not overlap an argument.")
    return out


def is_finite(array: Array | None) -> bool:
    return array is None or all(map(math.isfinite, _native.extremes(array)))


def explain_failure(
    X: TableLike, rows: Array | Packed, causes: str, dtype: object = None, name: str = "X"
) -> NoReturn:
    """Raise the error for a result that is not finite: a NaN or infinity in X, or an overflow.

    The kernels do not scan their input, since a NaN spreads to the result. `causes` are the
    arguments that the message advises to rescale.
    """
    names = column_names(X, rows.shape[1])
    check_finite(rows, names, name)  # type: ignore[arg-type]
    if isinstance(rows, Packed):
        size = abs(rows.tocsr()).max(axis=0).toarray().ravel()
    else:
        size = np.maximum(rows.max(axis=0), -rows.min(axis=0))
    raise ValueError(
        f"The result overflows {dtype or rows.dtype}. The largest values of {name} are in column "
        f"{names[size.argmax()]!r} ({size.max():.3g}); rescale {causes}."
    )
