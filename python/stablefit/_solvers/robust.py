"""Linear models that guard against a change of environment, solved from moments alone.

`parts` holds each environment's share times its moments of u = (1, y, X), standardised. Every
solver returns the intercept and the coefficients, in that order.
"""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import logsumexp, softmax

from stablefit._utils.types import Array

_RIDGE = 1e-10


def _unpack(moments: Array) -> tuple[Array, Array, Array]:
    """E[xxᵀ], E[xy] and E[y²], with x = (1, X), for one matrix or a stack."""
    x = np.delete(np.arange(moments.shape[-1]), 1)
    return moments[..., x[:, None], x], moments[..., x, 1], moments[..., 1, 1]


def _each(parts: Array) -> tuple[Array, Array, Array]:
    return _unpack(parts / parts[:, :1, :1])


def pooled(parts: Array) -> Array:
    gram, cross, _ = _unpack(parts.sum(axis=0))
    return np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), cross)


def irm_objective(coef: Array, parts: Array, penalty: float) -> tuple[float, Array]:
    """The mean over environments of the loss and of E[ŷ(ŷ − y)]², and its gradient."""
    gram, cross, square = _each(parts)
    fitted = gram @ coef
    tilt = (fitted - cross) @ coef
    value = (fitted - 2 * cross) @ coef + square + penalty * tilt**2
    gradient = 2 * (fitted - cross) + 2 * penalty * tilt[:, None] * (2 * fitted - cross)
    return float(value.mean()), gradient.mean(axis=0)


def irm(parts: Array, penalty: float) -> Array:
    """Raises the penalty tenfold at a time, since a large one alone traps the descent near 0."""
    coef = pooled(parts)
    for strength in [*(s for s in np.logspace(0, 12, 13) if s < penalty), penalty]:
        options = {"gtol": 1e-10}
        coef = minimize(irm_objective, coef, (parts, strength), "BFGS", True, options=options).x
    return coef


def wasserstein(parts: Array, radius: float) -> Array:
    """Minimise RMSE + radius · ‖coefficients‖, whose solution is a ridge regression."""
    gram, cross, square = _unpack(parts.sum(axis=0))
    values, vectors = np.linalg.eigh(gram[1:, 1:])
    values, vectors = values[values > _RIDGE], vectors[:, values > _RIDGE]
    projected = vectors.T @ cross[1:]

    def excess(log_ridge: float) -> float:
        coef = projected / (values + np.exp(log_ridge))
        error = np.sqrt(max(square - 2 * coef @ projected + coef**2 @ values, 1e-12))
        return float(np.exp(log_ridge) * np.linalg.norm(coef) - radius * error)

    low, high = np.log(_RIDGE), -np.log(_RIDGE)
    at = low if excess(low) >= 0 else high if excess(high) <= 0 else brentq(excess, low, high)
    return np.r_[0, vectors @ (projected / (values + np.exp(at)))]


def sal_inner(parts: Array, ease: Array) -> tuple[Array, float, Array]:
    """Minimise the adversarial loss MSE / (1 − Σ easeⱼ βⱼ²), by Dinkelbach's iteration.

    Returns the coefficients, that loss, and the matrix of the last ridge regression.
    """
    gram, cross, square = _unpack(parts.sum(axis=0))
    ease, loss = np.r_[0, ease], float(square)
    for _ in range(100):
        system = gram + np.diag(loss * ease + _RIDGE)
        coef = np.linalg.solve(system, cross)
        error = max(square - 2 * coef @ cross + coef @ gram @ coef, 0)
        previous, loss = loss, error / max(1 - ease @ coef**2, 1e-300)
        if previous - loss <= 1e-13 * previous:
            break
    return coef, loss, system


def sal_objective(
    log_ease: Array, parts: Array, alpha: float, softness: float = 0.1
) -> tuple[float, Array]:
    """Σ Lₑ + α (max Lₑ − min Lₑ) at the inner solution, and its gradient through that solution.

    The maximum and the minimum are soft, within about `softness`, so that the descent does not
    stall on their corners.
    """
    ease = np.exp(log_ease)
    coef, loss, system = sal_inner(parts, ease)
    gram, cross, square = _each(parts)
    losses = (gram @ coef - 2 * cross) @ coef + square
    scaled = losses / softness
    value = losses.sum() + alpha * softness * (logsumexp(scaled) + logsumexp(-scaled))
    shares = 1 + alpha * (softmax(scaled) - softmax(-scaled))
    pull = np.linalg.solve(system, 2 * shares @ (gram @ coef - cross))[1:] * ease * coef[1:]
    used = ease * coef[1:] ** 2
    gradient = -loss * (pull + pull.sum() * used / max(1 - used.sum(), 1e-12))
    return float(value), gradient


def sal(parts: Array, gamma: float, alpha: float) -> tuple[Array, Array]:
    """The coefficients, and each column's cost: from 1 to 10⁹, with ease = 1 / (gamma · cost)."""
    most, size = -np.log(gamma), parts.shape[1] - 2
    start = np.full(size, np.clip(np.log(0.1), most - np.log(1e9), most))
    scale = max(sal_inner(parts, np.zeros(size))[1], 1e-9)  # the loss of least squares

    def objective(log_ease: Array) -> tuple[float, Array]:
        value, gradient = sal_objective(log_ease, parts, alpha, 0.02 * scale)
        return value / scale, gradient / scale

    bounds = [(most - np.log(1e9), most)] * size
    best = minimize(objective, start, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-13).x
    return sal_inner(parts, np.exp(best))[0], np.exp(most - best)
