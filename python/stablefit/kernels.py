"""The compiled kernels, on NumPy arrays.

With π = w / Σw, μ = Σ πᵢxᵢ and C = Σ πᵢ (xᵢ − μ)(xᵢ − μ)ᵀ, the decorrelation loss is
L = Σ P_jk C_jk² over the ordered pairs j ≠ k that are not in one group.

Float32 and float64 matrices are read in place, whatever their strides, and set the precision of
the arithmetic. Float16 is converted to float32 and everything else to float64. Any array on the CPU
that offers DLPack is read in place too. `weighted_cov`, `decorrelation_loss` and
`decorrelation_loss_and_grad` also take a SciPy sparse matrix.

A loss works on an (n, n) or a (p, p) matrix, whichever costs less, so only the shorter side of X is
limited, to 16,384. With `pair_weights`, and for a covariance, that is the limit on the columns.

`out` is a C-contiguous NumPy array of the result's shape and type, which overlaps no argument.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from stablefit._backend import _native, covariance, packed_loss
from stablefit._backend.arrays import (
    as_matrix,
    column_names,
    explain_failure,
    is_finite,
    result_array,
    rows_of_loss,
    safe_weights,
)
from stablefit._backend.packed import Packed
from stablefit._utils.types import Array, Groups, TableLike, VectorLike
from stablefit._utils.validation import (
    as_floats,
    check_finite,
    check_pair_weights,
    check_shorter_side,
    check_spectrum_shapes,
    group_codes,
)

__all__ = [
    "decorrelation_grad_x",
    "decorrelation_loss",
    "decorrelation_loss_and_grad",
    "rff",
    "rff_grad",
    "rff_loss_and_grad",
    "rff_projection",
    "weighted_cov",
]

# The loss, and its gradients in w and in X. A gradient that was not asked for is None.
_LossAndGradients = tuple[float, Array | None, Array | None]


def weighted_cov(
    X: ArrayLike,
    w: ArrayLike | None = None,
    *,
    Y: ArrayLike | None = None,
    ddof: float = 0,
    dtype: DTypeLike = np.float64,
    out: Array | None = None,
) -> Array:
    """Weighted covariance, as ``np.cov(X.T, aweights=w, ddof=ddof)``.

    Parameters
    ----------
    X : array of shape (..., n, p)
        Leading axes are a batch.
    w : array of shape (n,) or (..., n), optional
        Non-negative, and not all zero. The default is equal weights.
    Y : array of shape (..., n, q), optional
        Gives the cross-covariance of X's columns with Y's.
    ddof : float, default=0
        The result is divided by 1 − ddof Σπ². With equal weights, 1 gives the sample covariance.
    dtype : {float64, float32}, default=float64
        The result's. It does not change the arithmetic, and float32 is faster on wide matrices.
    out : ndarray, optional

    Returns
    -------
    ndarray of shape (..., p, p), or (..., p, q) with `Y`

    Examples
    --------
    >>> X, w = np.array([[0.0, 0], [1, 1], [2, 1], [3, 4]]), np.ones(4)
    >>> sf.kernels.weighted_cov(X, w)
    array([[1.25, 1.5 ],
           [1.5 , 2.25]])
    """
    return covariance.weighted_cov(X, w, Y, ddof, dtype, out)


def decorrelation_loss(
    X: ArrayLike,
    w: ArrayLike | None = None,
    *,
    groups: Groups = None,
    pair_weights: ArrayLike | None = None,
) -> float:
    """Sum of the squared weighted covariances between columns.

    Parameters
    ----------
    X : array of shape (n, p)
    w : array of shape (n,), optional
        Non-negative, and not all zero. The default is equal weights.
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
    w: ArrayLike | None = None,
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
    loss, in_w, _ = _decorrelation(X, w, groups, pair_weights, grad_w=True, out=out)
    assert in_w is not None
    return loss, in_w


def decorrelation_grad_x(
    X: ArrayLike,
    w: ArrayLike | None = None,
    *,
    groups: Groups = None,
    pair_weights: ArrayLike | None = None,
    out: Array | None = None,
) -> Array:
    """The loss's gradient in `X`, into `out` if given. See `decorrelation_loss`.

    Returns
    -------
    ndarray of shape (n, p), in X's precision

    Examples
    --------
    >>> sf.kernels.decorrelation_grad_x(np.array([[0.0, 0.0], [2.0, 4.0]]))
    array([[-8., -4.],
           [ 8.,  4.]])
    """
    _, _, in_x = _decorrelation(X, w, groups, pair_weights, grad_x=True, out=out)
    assert in_x is not None
    return in_x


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
    features = result_array(out, (len(rows), omega.size), rows.dtype, rows, omega, phi)
    _native.rff(rows, omega, phi, features)
    return features


def rff_projection(
    X: ArrayLike, frequencies: ArrayLike, phases: ArrayLike, *, out: Array | None = None
) -> Array:
    """The random Fourier projection √(2/k) cos(XΩ + φ), as scikit-learn's `RBFSampler` makes it.

    With normal frequencies of deviation 1/σ and phases uniform on [0, 2π), the product of two rows'
    projections estimates the Gaussian kernel exp(−d² / 2σ²). Unlike `rff`, it mixes the columns.

    Parameters
    ----------
    X : array of shape (n, p)
    frequencies : array of shape (p, k)
    phases : array of shape (k,)
    out : ndarray of shape (n, k), optional

    Returns
    -------
    ndarray of shape (n, k), in X's precision

    Examples
    --------
    >>> sf.kernels.rff_projection([[0.0, 0], [np.pi, 0]], [[1.0, 2], [5, 7]], [0.0, 0]).round(3)
    array([[ 1.,  1.],
           [-1.,  1.]])
    """
    rows, omega, phi = _fourier_arguments(X, frequencies, phases, projection=True)
    if out is not None:
        result_array(out, (len(rows), len(phi)), rows.dtype, rows, omega, phi)
    return _native.project(rows, omega.astype(rows.dtype, copy=False), phi, out)


def rff_loss_and_grad(
    X: ArrayLike,
    w: ArrayLike | None,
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
    w : array of shape (n,), or None for equal weights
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
    loss, in_w, _ = _rff_loss(X, w, frequencies, phases, grad_w=True, out=out)
    assert in_w is not None
    return loss, in_w


def rff_grad(
    X: ArrayLike, frequencies: ArrayLike, phases: ArrayLike, grad_output: ArrayLike
) -> tuple[Array, Array, Array]:
    """The gradients of ``(rff(X, frequencies, phases) * grad_output).sum()``.

    Returns
    -------
    grad_x, grad_frequencies, grad_phases : ndarray
        Each in the shape of its argument, and in X's precision.

    Examples
    --------
    >>> X, frequencies, phases = np.full((1, 1), np.pi / 4), np.full((1, 1), 1.0), np.zeros((1, 1))
    >>> grad_x, _, _ = sf.kernels.rff_grad(X, frequencies, phases, np.ones((1, 1)))
    >>> grad_x.round(6)  # −√2 sin(π/4)
    array([[-1.]])
    """
    rows, omega, phi = _fourier_arguments(X, frequencies, phases)
    upstream, shape = as_floats(grad_output, "grad_output"), (len(rows), omega.size)
    if upstream.shape != shape:
        raise ValueError(f"grad_output must have shape {shape}; got {upstream.shape}.")
    with np.errstate(over="ignore"):
        gradients = _native.rff_grad(rows, omega, phi, upstream.astype(rows.dtype, copy=False))
    if not all(map(is_finite, gradients)):
        check_finite(upstream, name="grad_output")
        raise ValueError(f"The gradients overflow {rows.dtype}; rescale grad_output or X.")
    return gradients


def _spectrum(
    rows: Array, frequencies: ArrayLike, phases: ArrayLike, projection: bool = False
) -> tuple[Array, Array]:
    omega, phi = as_floats(frequencies, "frequencies"), as_floats(phases, "phases")
    check_spectrum_shapes(rows.shape[1], omega.shape, phi.shape, projection=projection)
    check_finite(omega, name="frequencies")
    check_finite(phi, name="phases")
    return omega, phi


def _fourier_arguments(
    X: TableLike, frequencies: ArrayLike, phases: ArrayLike, projection: bool = False
) -> tuple[Array, Array, Array]:
    rows = as_matrix(X)
    omega, phi = _spectrum(rows, frequencies, phases, projection)
    # NaN is first in each max(), so that it comes through.
    size, frequency, phase = (max(float(a.max()), -float(a.min())) for a in (rows, omega, phi))
    terms = rows.shape[1] if projection else 1
    if not max(size, 1) * frequency * terms + phase < float(np.finfo(rows.dtype).max):
        explain_failure(X, rows, "X or frequencies")
    return rows, omega, phi


def _decorrelation(
    X: TableLike,
    w: VectorLike,
    groups: Groups,
    pair_weights: ArrayLike | None,
    *,
    grad_w: bool = False,
    grad_x: bool = False,
    out: Array | None = None,
) -> _LossAndGradients:
    rows = rows_of_loss(X, by_columns=pair_weights is not None, takes_sparse=not grad_x)
    if groups is not None:
        groups = group_codes(groups, column_names(X, rows.shape[1]))
    if pair_weights is not None:
        pair_weights = check_pair_weights(pair_weights, column_names(X, rows.shape[1]))
    kernel = packed_loss.decorrelation if isinstance(rows, Packed) else _native.decorrelation
    return _run(kernel, X, rows, w, (groups, pair_weights), grad_w, grad_x, out)


def _rff_loss(
    X: TableLike,
    w: VectorLike,
    frequencies: ArrayLike,
    phases: ArrayLike,
    *,
    grad_w: bool = False,
    grad_x: bool = False,
    out: Array | None = None,
) -> _LossAndGradients:
    rows = as_matrix(X)
    omega, phi = _spectrum(rows, frequencies, phases)
    check_shorter_side(len(rows), omega.size, "The matrix of Fourier features")
    if omega.size < len(rows):
        return _run(_native.rff_loss, X, rows, w, (omega, phi), grad_w, grad_x, out)
    groups = np.arange(omega.size) // omega.shape[1]
    features = rff(X, omega, phi)
    loss, in_w, in_z = _run(
        _native.decorrelation, features, features, w, (groups, None), grad_w, grad_x, out
    )
    return loss, in_w, None if in_z is None else rff_grad(rows, omega, phi, in_z)[0]


def _run(
    kernel: Callable[..., float],
    X: TableLike,
    rows: Array | Packed,
    w: VectorLike,
    arguments: tuple[object, object],
    grad_w: bool,
    grad_x: bool,
    out: Array | None,
) -> _LossAndGradients:
    """Call a loss kernel with its two own `arguments`, and explain a result that is not finite.

    With `out`, only one gradient may be asked for.
    """
    weights, divisor = safe_weights(w, len(rows), rows.dtype)
    inputs = rows, weights, *arguments
    in_w = result_array(out, rows.shape[:1], rows.dtype, *inputs) if grad_w else None
    in_x = result_array(out, rows.shape, rows.dtype, *inputs) if grad_x else None
    loss = kernel(rows, weights, *arguments, in_w, in_x)
    if in_w is not None and divisor != 1:
        with np.errstate(all="ignore"):
            np.divide(in_w, divisor, out=in_w, dtype=np.float64)
    if not (math.isfinite(loss) and is_finite(in_w) and is_finite(in_x)):
        other = "frequencies" if kernel is _native.rff_loss else "pair_weights"
        explain_failure(X, rows, "X or w" if arguments[1] is None else f"X, w or {other}")
    return loss, in_w, in_x
