"""The compiled kernels, on NumPy arrays.

With π = w / Σw, μ = Σ πᵢxᵢ and C = Σ πᵢ (xᵢ − μ)(xᵢ − μ)ᵀ, the decorrelation loss is
L = Σ P_jk C_jk² over the ordered pairs j ≠ k that are not in one group.

Float32 and float64 matrices are read in place, whatever their strides, and set the precision of
the arithmetic. Float16 is converted to float32 and everything else to float64. X may have up to
16,384 columns. Any array on the CPU that offers DLPack is read in place too. `weighted_cov`,
`decorrelation_loss` and `decorrelation_loss_and_grad` also take a SciPy sparse matrix.

`out` is a C-contiguous NumPy array of the result's shape and type, which overlaps no argument.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stablefit._backend import _native, packed_loss
from stablefit._backend.packed import Packed, is_sparse
from stablefit._utils.types import Array, Groups, TableLike, VectorLike
from stablefit._utils.validation import (
    MAX_KERNEL_COLUMNS,
    as_floats,
    as_vector,
    check_finite,
    check_pair_weights,
    check_spectrum_shapes,
    check_weights,
    check_width,
    group_codes,
)

__all__ = [
    "decorrelation_grad_x",
    "decorrelation_loss",
    "decorrelation_loss_and_grad",
    "rff",
    "rff_grad",
    "rff_loss_and_grad",
    "weighted_cov",
]

_CAUSES = "X, w or pair_weights"


def weighted_cov(
    X: ArrayLike, w: ArrayLike, *, dtype: DTypeLike = np.float64, out: Array | None = None
) -> Array:
    """Weighted covariance, as ``np.cov(X.T, aweights=w, bias=True)``.

    Parameters
    ----------
    X : array of shape (n, p)
    w : array of shape (n,)
        Non-negative, and not all zero.
    dtype : {float64, float32}, default=float64
        The result's. It does not change the arithmetic, and float32 is faster on wide matrices.
    out : ndarray of shape (p, p), optional

    Returns
    -------
    ndarray of shape (p, p)

    Examples
    --------
    >>> X, w = np.array([[0.0, 0], [1, 1], [2, 1], [3, 4]]), np.ones(4)
    >>> sf.kernels.weighted_cov(X, w)
    array([[1.25, 1.5 ],
           [1.5 , 2.25]])
    """
    rows = _matrix(X, sparse=True)
    if dtype not in (np.float64, np.float32, float, "float64", "float32", "f8", "f4"):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}.")
    weights = _weights(w, rows)[0]
    cov = _result(out, (rows.shape[1],) * 2, dtype, rows, weights)
    _backend_for(rows).weighted_cov(rows, weights, cov)
    if not _is_finite(cov.diagonal()):  # which bounds the rest
        _explain_failure(X, rows, dtype=cov.dtype)
    return cov


def decorrelation_loss(
    X: ArrayLike, w: ArrayLike, *, groups: Groups = None, pair_weights: ArrayLike | None = None
) -> float:
    """Sum of the squared weighted covariances between columns.

    Parameters
    ----------
    X : array of shape (n, p)
    w : array of shape (n,)
        Non-negative, and not all zero.
    groups : sequence of length p, optional
        One label for each column. Pairs with the same label are left out.
    pair_weights : array of shape (p, p), optional
        P: symmetric and non-negative, 1 by default. Its diagonal is ignored.

    Returns
    -------
    float

    Examples
    --------
    >>> X, w = np.array([[0.0, 0], [1, 1], [2, 1], [3, 4]]), np.ones(4)
    >>> round(sf.kernels.decorrelation_loss(X, w), 6)
    4.5
    """
    return _decorrelation(X, w, groups, pair_weights)[0]


def decorrelation_loss_and_grad(
    X: ArrayLike,
    w: ArrayLike,
    *,
    groups: Groups = None,
    pair_weights: ArrayLike | None = None,
    out: Array | None = None,
) -> tuple[float, Array]:
    """The loss and its gradient in `w`, into `out` if given. See `decorrelation_loss`.

    Returns
    -------
    loss : float
    grad : ndarray of shape (n,), in X's precision

    Examples
    --------
    >>> X, w = np.array([[0.0, 0], [1, 1], [2, 1], [3, 4]]), np.ones(4)
    >>> loss, grad = sf.kernels.decorrelation_loss_and_grad(X, w)
    >>> grad.round(3)
    array([ 1.125, -1.875, -2.625,  3.375])
    """
    return _decorrelation(X, w, groups, pair_weights, grad_w=True, out=out)[:2]


def decorrelation_grad_x(
    X: ArrayLike,
    w: ArrayLike,
    *,
    groups: Groups = None,
    pair_weights: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """The loss's gradient in `X`, into `out` if given. See `decorrelation_loss`.

    Returns
    -------
    ndarray of shape (n, p), in X's precision
    """
    return _decorrelation(X, w, groups, pair_weights, grad_x=True, out=out)[2]


def rff(
    X: ArrayLike, frequencies: ArrayLike, phases: ArrayLike, *, out: Array | None = None
) -> Array:
    """Random Fourier features: column ``j * k + m`` is √2 cos(ω[j, m] X[:, j] + φ[j, m]).

    Parameters
    ----------
    X : array of shape (n, p)
    frequencies, phases : array of shape (p, k)
    out : ndarray of shape (n, p * k), optional

    Returns
    -------
    ndarray of shape (n, p * k), in X's precision

    Examples
    --------
    >>> sf.kernels.rff([[0.0], [np.pi]], [[1.0, 2.0]], [[0.0, 0.0]]).round(3)
    array([[ 1.414,  1.414],
           [-1.414,  1.414]])
    """
    rows, omega, phi = _fourier_arguments(X, frequencies, phases)
    features = _result(out, (len(rows), omega.size), rows.dtype, rows, omega, phi)
    _native.rff(rows, omega, phi, features)
    return features


def rff_loss_and_grad(
    X: ArrayLike,
    w: ArrayLike,
    frequencies: ArrayLike,
    phases: ArrayLike,
    *,
    out: Array | None = None,
) -> tuple[float, Array]:
    """The loss of ``rff(X, frequencies, phases)``, with each column's features as a group, and its
    gradient in `w`.

    The features are made tile by tile. Only if they outnumber the rows are they held whole, which
    then takes less memory than their covariance.

    Parameters
    ----------
    X : array of shape (n, p)
    w : array of shape (n,)
    frequencies, phases : array of shape (p, k)
    out : ndarray of shape (n,), optional

    Returns
    -------
    loss : float
    grad : ndarray of shape (n,), in X's precision

    Examples
    --------
    >>> X, spectrum = np.array([[0.0, 0], [np.pi, np.pi]]), ([[1.0], [1.0]], [[0.0], [0.0]])
    >>> round(sf.kernels.rff_loss_and_grad(X, [1, 1], *spectrum)[0], 6)
    8.0
    """
    return _rff_loss(X, w, frequencies, phases, grad_w=True, out=out)[:2]


def rff_grad(
    X: ArrayLike, frequencies: ArrayLike, phases: ArrayLike, grad_output: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients of ``(rff(X, frequencies, phases) * grad_output).sum()``.

    Returns
    -------
    grad_x, grad_frequencies, grad_phases : ndarray
        Each in the shape of its argument, and in X's precision.
    """
    rows, omega, phi = _fourier_arguments(X, frequencies, phases)
    upstream, shape = as_floats(grad_output, "grad_output"), (len(rows), omega.size)
    if upstream.shape != shape:
        raise ValueError(f"grad_output must have shape {shape}; got {upstream.shape}.")
    with np.errstate(over="ignore"):
        gradients = _native.rff_grad(rows, omega, phi, upstream.astype(rows.dtype, copy=False))
    if not all(map(_is_finite, gradients)):
        check_finite(upstream, name="grad_output")
        raise ValueError(f"The gradients overflow {rows.dtype}; rescale grad_output or X.")
    return gradients


def _spectrum(rows: Array, frequencies: Any, phases: Any) -> tuple[Array, Array]:
    omega, phi = as_floats(frequencies, "frequencies"), as_floats(phases, "phases")
    check_spectrum_shapes(rows.shape[1], omega.shape, phi.shape)
    check_finite(omega, name="frequencies")
    check_finite(phi, name="phases")
    return omega, phi


def _fourier_arguments(X: TableLike, frequencies: Any, phases: Any) -> tuple[Array, Array, Array]:
    rows = _matrix(X)
    omega, phi = _spectrum(rows, frequencies, phases)
    # NaN is first in each max(), so that it comes through.
    size, frequency, phase = (max(float(a.max()), -float(a.min())) for a in (rows, omega, phi))
    if not max(size, 1) * frequency + phase < float(np.finfo(rows.dtype).max):
        _explain_failure(X, rows, "X or frequencies")
    return rows, omega, phi


def _matrix(X: TableLike, sparse: bool = False) -> Any:
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:  # before a conversion can allocate
        check_width(shape[1], MAX_KERNEL_COLUMNS)
    rows: Any = Packed.of(X) if sparse and is_sparse(X) else as_floats(X, "X")
    if len(rows.shape) != 2 or 0 in rows.shape:
        raise ValueError(
            f"X must be two-dimensional, with at least one row and column; got shape {rows.shape}."
        )
    check_width(rows.shape[1], MAX_KERNEL_COLUMNS)
    return rows


def _backend_for(rows: Array | Packed) -> Any:
    return packed_loss if isinstance(rows, Packed) else _native


def _names(X: TableLike, rows: Array) -> list[Any]:
    return list(getattr(X, "columns", range(rows.shape[1])))


def _weights(w: ArrayLike, rows: Array) -> tuple[Array, float]:
    """Return weights whose sums are safe in the rows' precision, and what they were divided by."""
    weights = as_vector(w, len(rows), "w")
    smallest, largest = _native.extremes(weights)
    if smallest >= 0 and 1e-6 < largest < 1e6:
        return weights, 1.0
    check_weights(weights, len(rows), "w")
    return np.divide(weights, largest, dtype=np.float64), largest


def _decorrelation(
    X: TableLike,
    w: VectorLike,
    groups: Groups,
    pair_weights: Any,
    *,
    grad_w: bool = False,
    grad_x: bool = False,
    out: Array | None = None,
) -> tuple[float, Any, Any]:
    rows = _matrix(X, sparse=not grad_x)
    if groups is not None:
        groups = group_codes(groups, _names(X, rows))
    if pair_weights is not None:
        pair_weights = check_pair_weights(pair_weights, _names(X, rows))
    return _run(
        _backend_for(rows).decorrelation, X, rows, w, (groups, pair_weights), grad_w, grad_x, out
    )


def _rff_loss(
    X: TableLike,
    w: VectorLike,
    frequencies: Any,
    phases: Any,
    *,
    grad_w: bool = False,
    grad_x: bool = False,
    out: Array | None = None,
) -> tuple[float, Any, Any]:
    rows = _matrix(X)
    omega, phi = _spectrum(rows, frequencies, phases)
    check_width(omega.size, MAX_KERNEL_COLUMNS, " of Fourier features")
    if omega.size < len(rows):
        return _run(_native.rff_loss, X, rows, w, (omega, phi), grad_w, grad_x, out)
    groups = np.arange(omega.size) // omega.shape[1]
    features = rff(X, omega, phi)
    loss, in_w, in_z = _run(
        _native.decorrelation, features, features, w, (groups, None), grad_w, grad_x, out
    )
    return loss, in_w, rff_grad(rows, omega, phi, in_z)[0] if grad_x else None


def _run(
    kernel: Callable[..., float],
    X: TableLike,
    rows: Array,
    w: VectorLike,
    arguments: tuple[Any, Any],
    grad_w: bool,
    grad_x: bool,
    out: Array | None,
) -> tuple[float, Any, Any]:
    """A loss and the gradients that are asked for. `out` is for one of them alone."""
    weights, divisor = _weights(w, rows)
    in_w = _result(out, rows.shape[:1], rows.dtype, rows, weights, *arguments) if grad_w else None
    in_x = _result(out, rows.shape, rows.dtype, rows, weights, *arguments) if grad_x else None
    loss = kernel(rows, weights, *arguments, in_w, in_x)
    if in_w is not None and divisor != 1:
        with np.errstate(all="ignore"):
            np.divide(in_w, divisor, out=in_w, dtype=np.float64)
    if not (math.isfinite(loss) and _is_finite(in_w) and _is_finite(in_x)):
        _explain_failure(X, rows, "X, w or frequencies" if kernel is _native.rff_loss else _CAUSES)
    return loss, in_w, in_x


def _result(out: Array | None, shape: tuple[int, ...], dtype: DTypeLike, *inputs: Any) -> Array:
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


def _is_finite(array: Array | None) -> bool:
    return array is None or all(map(math.isfinite, _native.extremes(array)))


def _explain_failure(
    X: TableLike, rows: Array, causes: str = _CAUSES, dtype: object = None
) -> NoReturn:
    """The kernels do not scan for NaN: it spreads to their result, and is looked for only then."""
    names = _names(X, rows)
    check_finite(rows, names)
    if isinstance(rows, Packed):
        size = abs(rows.tocsr()).max(axis=0).toarray().ravel()
    else:
        size = np.maximum(rows.max(axis=0), -rows.min(axis=0))
    raise ValueError(
        f"The result overflows {dtype or rows.dtype}. The largest values of X are in column "
        f"{names[size.argmax()]!r} ({size.max():.3g}); rescale {causes}."
    )
