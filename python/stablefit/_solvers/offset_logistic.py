"""Multinomial logistic regression with a fixed offset to each row's logits."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from stablefit._utils.convergence import ConvergenceWarning
from stablefit._utils.messages import warn
from stablefit._utils.types import Array

_MOST_STEPS = 2000


def objective(
    parameters: Array, X: Array, codes: Array, offsets: Array, alpha: float
) -> tuple[float, Array]:
    """The mean log loss plus α/2 times the squared coefficients, and its gradient.

    `parameters` is a flattened matrix: the intercepts, and then a row for each column of X.
    """
    matrix, rows = parameters.reshape(1 + X.shape[1], -1), np.arange(len(X))
    logs = log_softmax(X @ matrix[1:] + matrix[0] + offsets, axis=1)
    errors = np.exp(logs)
    errors[rows, codes] -= 1
    gradient = np.vstack([errors.mean(axis=0), X.T @ errors / len(X) + alpha * matrix[1:]])
    value = alpha / 2 * np.square(matrix[1:]).sum() - logs[rows, codes].mean()
    return float(value), gradient.ravel()


def offset_logistic(X: Array, codes: Array, offsets: Array, alpha: float) -> tuple[Array, Array]:
    """The coefficients, with a row for each class, and the intercepts.

    All columns are scaled by one factor, to a mean variance of 1, which keeps their geometry.
    """
    largest = float(np.abs(X).max()) or 1.0
    scaled = X.astype(np.float64) / largest  # so that no square overflows
    mean = scaled.mean(axis=0)
    scaled -= mean
    spread = float(np.linalg.norm(scaled) / np.sqrt(scaled.size)) or 1.0
    scaled /= spread
    start = np.zeros((1 + X.shape[1]) * offsets.shape[1])
    options = {"maxiter": _MOST_STEPS, "gtol": 1e-5, "ftol": 1e-12}
    found = minimize(
        objective, start, (scaled, codes, offsets, alpha), "L-BFGS-B", True, options=options
    )
    if found.nit >= _MOST_STEPS:
        warn(
            f"The classifier did not converge in {_MOST_STEPS:,} steps. Raise alpha.",
            ConvergenceWarning,
        )
    matrix = found.x.reshape(1 + X.shape[1], -1)
    coef = matrix[1:].T / spread
    return coef / largest, matrix[0] - coef @ mean
