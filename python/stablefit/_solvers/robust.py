"""Linear models that guard against a change of environment, solved from moments alone.

`parts` holds each environment's share times its moments of u = (1, y, X), standardised. Every
solver returns the intercept and the coefficients, in that order.
"""

from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq, minimize

from stablefit._utils.types import Array

_RIDGE = 1e-10
_SETTLED = 1e-13  # the relative fall in a step at which SAL's descent stops
_RESTARTS, _RESTART_GAIN = 20, 1e-9


def _unpack(moments: Array) -> tuple[Array, Array, Array]:
    """E[xxᵀ], E[xy] and E[y²], with x = (1, X), for one matrix or a stack."""
    x = np.delete(np.arange(moments.shape[-1]), 1)
    return np.ascontiguousarray(moments[..., x[:, None], x]), moments[..., x, 1], moments[..., 1, 1]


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


class Adversary:
    """SAL's objective. Each call starts its inner problem from the last one's answer."""

    def __init__(self, parts: Array, alpha: float, softness: float) -> None:
        self._pooled, self._each = _unpack(parts.sum(axis=0)), _each(parts)
        self._alpha, self._softness, self._coef = alpha, softness, np.zeros(parts.shape[1] - 1)

    def inner(self, ease: Array) -> tuple[Array, float, Any]:
        """Minimise the adversarial loss MSE / (1 − Σ easeⱼ βⱼ²), by Dinkelbach's iteration.

        Returns the coefficients, that loss, and the factor of the last ridge regression's matrix.
        """
        (gram, cross, square), ease, coef = self._pooled, np.r_[0, ease], self._coef

        def loss_of(coef: Array) -> float:
            error = max(square + coef @ (gram @ coef - 2 * cross), 0)
            return float(error / spare) if (spare := 1 - ease @ coef**2) > 0 else np.inf

        loss = min(loss_of(coef), float(square))
        for _ in range(100):
            system = gram.copy()
            system.flat[:: len(gram) + 1] += loss * ease + _RIDGE
            factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
            self._coef = cho_solve(factor, cross, check_finite=False)
            previous, loss = loss, min(loss, loss_of(self._coef))
            if previous - loss <= 1e-13 * previous:
                break
        return self._coef, loss, factor

    def __call__(self, log_ease: Array) -> tuple[float, Array]:
        """Σ Lₑ + α (max Lₑ − min Lₑ) at the inner solution, and its gradient through that solution.

        The maximum and the minimum are soft, so that the descent does not stall on their corners.
        """
        ease, (gram, cross, square) = np.exp(log_ease), self._each
        coef, loss, factor = self.inner(ease)
        slopes = gram @ coef - cross
        losses = (slopes - cross) @ coef + square
        scaled = np.array([losses, -losses]) / self._softness
        ends = np.logaddexp.reduce(scaled, axis=1)
        value = losses.sum() + self._alpha * self._softness * ends.sum()
        shares = 1 + self._alpha * np.subtract(*np.exp(scaled - ends[:, None]))
        pull = cho_solve(factor, 2 * shares @ slopes, check_finite=False)[1:] * ease * coef[1:]
        used = ease * coef[1:] ** 2
        return float(value), -loss * (pull + pull.sum() * used / max(1 - used.sum(), 1e-12))


def sal(parts: Array, gamma: float, alpha: float) -> tuple[Array, Array]:
    """The coefficients, and each column's cost: from 1 to 10⁹, with ease = 1 / (gamma · cost)."""
    most, size = -np.log(gamma), parts.shape[1] - 2
    start = np.full(size, np.clip(np.log(0.1), most - np.log(1e9), most))
    scale = max(Adversary(parts, 0, 1).inner(np.zeros(size))[1], 1e-9)  # the loss of least squares
    adversary = Adversary(parts, alpha, 0.02 * scale)

    def objective(log_ease: Array) -> tuple[float, Array]:
        value, gradient = adversary(log_ease)
        return value / scale, gradient / scale

    bounds = [(most - np.log(1e9), most)] * size
    best, value = start, np.inf
    for _ in range(_RESTARTS):  # curvature learned on a plateau can stop L-BFGS far from a minimum
        found = minimize(objective, best, method="L-BFGS-B", jac=True, bounds=bounds, tol=_SETTLED)
        best, gain, value = found.x, value - found.fun, found.fun
        if gain <= _RESTART_GAIN * value:
            break
    return adversary.inner(np.exp(best))[0], np.exp(most - best)
