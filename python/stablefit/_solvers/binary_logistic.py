"""Ridge logistic regression of two classes, by Newton's method.

Where the classes are nearly separable, only the few rows near the boundary give any curvature, and
L-BFGS needs about a hundred passes to learn it. Here the Hessian is one pass of `weighted_moments`.
A fit takes about ten steps from zero, and three or four from a similar fit.

BLAS's products and blocked factorisations round differently on each number of threads. So sums over
the rows use `einsum`, and the Hessian goes to LAPACK's Cholesky for packed matrices.
"""

import numpy as np
from scipy.linalg.lapack import dppsv
from scipy.special import expit, log_expit

from stablefit._backend import _native
from stablefit._solvers.lbfgs import dot
from stablefit._utils.types import Array

_MAX_COLUMNS = 256  # with more, the Hessians cost as much as they save
_LEAST_ALPHA = 1e-8  # that keeps the Hessian of collinear columns invertible
_MAX_TRIALS = 100
_SETTLED = 1e-12  # a Newton decrement, squared, after which one more step reaches rounding error


def suits(table: Array, y: Array, alpha: float) -> bool:
    return table.shape[1] <= _MAX_COLUMNS and alpha >= _LEAST_ALPHA and y.max() == 1


def by_newton(
    table: Array, y: Array, weights: Array | None, alpha: float, start: Array
) -> Array | None:
    """The (intercept, b) that minimises the mean log loss + α‖b‖² / 2, or None if none is found.

    `table` is standardised, y is 0 or 1, and `weights` have a mean of 1.
    """
    shares = (np.ones(len(y)) if weights is None else weights) / len(y)
    signs, ridge = 2.0 * y - 1, np.r_[0, np.full(table.shape[1], alpha)]
    triangle = np.tri(len(start), dtype=bool)
    best, least_loss = start, np.inf
    step, decrement = np.zeros_like(start), 0.0
    for _ in range(_MAX_TRIALS):
        trial = best - step
        margins = signs * (np.einsum("ij,j->i", table, trial[1:]) + trial[0])
        loss = ridge @ trial**2 / 2 - dot(shares, log_expit(margins))
        if not loss <= least_loss - 1e-4 * decrement:  # Armijo's condition
            step, decrement = step / 2, decrement / 2
            continue
        best, least_loss, errors = trial, loss, expit(-margins)
        residuals = shares * signs * errors
        gradient = ridge * best - np.r_[residuals.sum(), np.einsum("i,ij->j", residuals, table)]
        hessian = _native.weighted_moments(table, shares * errors * (1 - errors), None)
        hessian += np.diag(np.maximum(ridge, 1e-14))
        solution, failed = dppsv(len(best), hessian[triangle], gradient[:, None])
        if failed:
            break
        step = solution[:, 0]
        decrement = gradient @ step
        if decrement <= _SETTLED:
            return best - step
    return None
