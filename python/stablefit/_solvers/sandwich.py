"""HC3 standard errors of weighted linear and logistic models.

Weighted least squares' own errors take the weights for precisions, and come out too small. The
sandwich H⁻¹ (Σ sᵢsᵢᵀ) H⁻¹ does not. HC3 divides each row's score sᵢ by 1 − its leverage, since a
fit is drawn towards its heaviest rows. The weights count as fixed.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, softmax

from stablefit._backend import _native
from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._utils.types import Array

_MOST_PARAMETERS = 1024  # with several classes


def standard_errors(
    rows: Rows,
    counts: Array | None,
    scaler: AffineMap,
    y: Array,
    coef: Array,
    intercept: Array | float,
    alpha: float,
) -> tuple[Array, Array] | None:
    """The standard errors of the coefficients and the intercepts, or None if they are too many.

    `rows` has the final weights, and each row stands for `counts` identical ones. `coef` has a row
    for each output. Integers in `y` are classes, and floats are values. `alpha` is the ridge
    penalty on the columns as `scaler` standardises them.
    """
    outputs, size = len(coef), coef.shape[1] + 1
    if outputs > 1 and outputs * size > _MOST_PARAMETERS:
        return None
    pairs = [(a, b) for a in range(outputs) for b in range(a + 1)]

    def blocks() -> Iterator[tuple[Array, Array, Array, Array, Array]]:
        """By blocks: rows, shares of the weight, counts, residuals, and the loss's curvature."""
        for start in range(0, len(y), rows.step):
            block = slice(start, start + rows.step)
            X = rows.X[block].astype(np.float64, copy=False)
            scores, own = X @ coef.T + intercept, y[block, None]
            if y.dtype.kind == "f":
                residuals, curvature = own - scores, np.ones((len(X), 1, 1))
            else:
                p = expit(scores) if outputs == 1 else softmax(scores, axis=1)
                residuals = (own == np.arange(outputs) + (outputs == 1)) - p
                curvature = p[:, :, None] * (np.eye(outputs) - p[:, None])
            repeats = np.ones(len(X)) if counts is None else np.maximum(counts[block], 1)
            yield X, rows.sample_weight[block] / rows.total, repeats, residuals, curvature

    def add(total: Array, X: Array, factors: Array) -> None:
        """Add Σᵢ factors[i, a, b] xᵢxᵢᵀ to the block of `total` for each pair of outputs a, b."""
        for a, b in pairs:
            for sign in (1, -1):  # the kernel takes weights of one sign
                if (weights := np.maximum(sign * factors[:, a, b], 0)).any():
                    total[a, :, b] += sign * _native.weighted_moments(X, weights, scaler)
            total[b, :, a] = total[a, :, b]

    hessian, meat = np.zeros((2, outputs, size, outputs, size))
    for X, shares, _, _, curvature in blocks():
        add(hessian, X, shares[:, None, None] * curvature)
    ridge = np.diag(np.tile(np.r_[0, np.full(size - 1, alpha)], outputs))
    # Adding one vector to every class changes nothing, so the coefficients are made to sum to 0.
    centre = np.kron(np.eye(outputs) - (outputs > 1) / outputs, np.eye(size))
    square = hessian.reshape(len(ridge), -1)
    inverse = np.linalg.pinv(centre @ (square + ridge) @ centre, 1e-11, hermitian=True)
    forms = inverse.reshape(hessian.shape)
    for X, shares, repeats, residuals, curvature in blocks():
        hat = np.empty_like(curvature)
        for a, b in pairs:
            form = (forms[a, :, b] + forms[b, :, a]) / 2
            hat[:, a, b] = hat[:, b, a] = _native.row_scores(X, scaler, form)
        leverage = shares / repeats * (hat * curvature).sum(axis=(1, 2)) / max(outputs - 1, 1)
        scores = residuals * (shares / np.maximum(1 - leverage, 1e-3))[:, None]
        add(meat, X, scores[:, :, None] * scores[:, None] / repeats[:, None, None])
    covariance = (inverse @ meat.reshape(square.shape) @ inverse).reshape(hessian.shape)
    # Back to the units of X, where the intercept is the prediction at X = 0.
    by_output = np.einsum("aiaj->aij", covariance)
    origin = np.r_[1, scaler.offset - scaler.shift * scaler.scale]
    slopes = np.sqrt(np.abs(np.einsum("aii->ai", by_output)[:, 1:])) * np.abs(scaler.scale)
    return slopes, np.sqrt(np.abs(by_output @ origin @ origin))
