"""`kernels.weighted_cov`: of one matrix or of two, dense or sparse, alone or in a batch."""

from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stablefit._backend import _native, packed_loss
from stablefit._backend.arrays import (
    check_matrix_shape,
    column_names,
    explain_failure,
    is_finite,
    result_array,
    safe_weights,
)
from stablefit._backend.packed import Packed, is_sparse
from stablefit._utils.types import Array, TableLike
from stablefit._utils.validation import (
    as_floats,
    check_covariance_shapes,
    check_finite,
    check_number,
    check_weights,
    declared_shape,
    indexed,
)

_ONE = np.ones(1)


def weighted_cov(
    X: TableLike,
    w: ArrayLike | None,
    Y: TableLike,
    ddof: float,
    dtype: DTypeLike,
    out: Array | None,
    names: tuple[str, str] = ("X", "Y"),
) -> Array:
    """See `kernels.weighted_cov`. Error messages call X and Y by `names`."""
    if dtype not in (np.float64, np.float32, float, "float64", "float32", "f8", "f4"):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}.")
    if is_sparse(X) or (Y is not None and is_sparse(Y)):
        return _of_sparse(X, w, Y, ddof, dtype, out)
    is_checked = Y is None and len(declared_shape(X)) > 1
    if is_checked:  # before a conversion can allocate
        check_covariance_shapes(X.shape, None, names)
    x, y = as_floats(X, names[0]), None if Y is None else as_floats(Y, names[1])
    if not is_checked:
        check_covariance_shapes(x.shape, None if y is None else y.shape, names)
    if y is not None and x.dtype != y.dtype:
        x, y = x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)

    *batch, _, p = x.shape
    q = p if y is None else y.shape[-1]
    weights = _weights(w, x)
    cov = result_array(out, (*batch, p, q), dtype, x, y, w)
    others = None if y is None else _stacked(y)
    _native.weighted_cov(_stacked(x), others, weights, _corrections(weights, ddof), _stacked(cov))
    # The variances bound the rest of a covariance matrix.
    if not is_finite(cov if y is not None else cov.diagonal(0, -2, -1)):
        sides = [(X, x, names[0])] if y is None else [(X, x, names[0]), (Y, y, names[1])]
        _explain(cov, sides)
    return cov


def _stacked(matrices: Array) -> Array:
    """With exactly one leading axis."""
    return matrices[None] if matrices.ndim == 2 else matrices.reshape(-1, *matrices.shape[-2:])


def _weights(w: ArrayLike | None, x: Array) -> Array:
    """One row of weights for each matrix of the batch, or one for all."""
    n = x.shape[-2]
    if x.ndim == 2 or w is None or (given := as_floats(w, "w")).shape == (n,):
        return safe_weights(w, n, x.dtype)[0][None]
    if given.shape != x.shape[:-1]:
        raise ValueError(f"w must have shape ({n},) or {x.shape[:-1]}; got {given.shape}.")
    largest = given.max(axis=-1)
    valid = (given.min(axis=-1) >= 0) & (largest > 0) & (largest < np.inf)
    if not valid.all():
        first = tuple(np.argwhere(~valid)[0])
        check_weights(given[first], n, indexed("w", first))
    return (given / largest[..., None]).reshape(-1, n)


def _corrections(weights: Array, ddof: float) -> Array:
    """1 / (1 − ddof Σπ²), for each row of weights."""
    if type(ddof) is int and ddof == 0:
        return _ONE if len(weights) == 1 else np.ones(len(weights))
    check_number(ddof, "ddof", 0)
    squares = np.einsum("ij,ij->i", weights, weights, dtype=np.float64)
    effective_rows = weights.sum(axis=1, dtype=np.float64) ** 2 / squares
    if effective_rows.min() <= ddof * (1 + 1e-12):
        raise ValueError(
            f"ddof={ddof} leaves no degrees of freedom: the effective number of rows is "
            f"{effective_rows.min():.3g}."
        )
    return effective_rows / (effective_rows - float(ddof))


def _of_sparse(
    X: TableLike,
    w: ArrayLike | None,
    Y: TableLike,
    ddof: float,
    dtype: DTypeLike,
    out: Array | None,
) -> Array:
    """For sparse input. With Y, the result is the X by Y block of the covariance of [X, Y]."""
    from scipy.sparse import csr_array, hstack

    given = {"X": X} if Y is None else {"X": X, "Y": Y}
    sides = {name: m if is_sparse(m) else as_floats(m, name) for name, m in given.items()}
    check_matrix_shape(sides["X"].shape)
    n, p = sides["X"].shape
    check_covariance_shapes((n, p), None if Y is None else sides["Y"].shape, ("X", "Y"))
    check_covariance_shapes((n, sum(m.shape[1] for m in sides.values())), None, ("X", "Y"))
    rows = Packed.of(X if Y is None else hstack([csr_array(m) for m in sides.values()]))
    weights = safe_weights(w, n, rows.dtype)[0]
    correction = _corrections(weights[None], ddof)
    whole = packed_loss.weighted_cov(rows, weights)
    corner = whole if Y is None else whole[:p, p:]
    cov = result_array(out, corner.shape, dtype, w, *sides.values())
    with np.errstate(all="ignore"):
        np.multiply(corner, correction, out=cov)
    if not is_finite(cov):
        if Y is not None:
            check_finite(Packed.of(csr_array(sides["Y"])), name="Y")  # type: ignore[arg-type]
        explain_failure(X, Packed.of(csr_array(sides["X"])), " or ".join(sides), cov.dtype)
    return cov


def _explain(cov: Array, sides: list[tuple[TableLike, Array, str]]) -> NoReturn:
    """Name the first matrix of the batch that failed, and the cause within it."""
    first = tuple(np.argwhere(~np.isfinite(cov).all(axis=(-2, -1)))[0])
    for table, values, name in sides:
        check_finite(values[first], column_names(table, values.shape[-1]), indexed(name, first))
    table, values, name = max(sides, key=lambda side: np.abs(side[1][first]).max())
    explain_failure(table, values[first], name, cov.dtype, indexed(name, first))
