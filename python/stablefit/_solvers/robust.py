"""Linear models that guard against a change of environment, solved from moments alone.

`group_moments` has a matrix for each environment: its share of the rows times its mean of uuᵀ, with
u = (1, y, X) standardised. Every solver returns the intercept and the coefficients, in that order.
"""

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


def _unpack_each(group_moments: Array) -> tuple[Array, Array, Array]:
    """The same within each environment."""
    return _unpack(group_moments / group_moments[:, :1, :1])


def pooled(group_moments: Array) -> Array:
    """Least squares on all the rows."""
    gram, cross, _ = _unpack(group_moments.sum(axis=0))
    return np.linalg.solve(gram + _RIDGE * np.eye(len(gram)), cross)


def irm_objective(coef: Array, group_moments: Array, penalty: float) -> tuple[float, Array]:
    """The mean over environments of the loss and of E[ŷ(ŷ − y)]², and its gradient."""
    gram, cross, square = _unpack_each(group_moments)
    fitted = gram @ coef
    violation = (fitted - cross) @ coef
    value = (fitted - 2 * cross) @ coef + square + penalty * violation**2
    gradient = 2 * (fitted - cross) + 2 * penalty * violation[:, None] * (2 * fitted - cross)
    return float(value.mean()), gradient.mean(axis=0)


def irm(group_moments: Array, penalty: float) -> Array:
    """Minimise `irm_objective`.

    The penalty rises tenfold at a time, since starting with a large one traps the descent near 0.
    """
    coef = pooled(group_moments)
    for strength in [*(s for s in np.logspace(0, 12, 13) if s < penalty), penalty]:
        options = {"gtol": 1e-10}
        coef = minimize(
            irm_objective, coef, (group_moments, strength), "BFGS", True, options=options
        ).x
    return coef


def wasserstein(group_moments: Array, radius: float) -> Array:
    """Minimise RMSE + radius · ‖coefficients‖, whose solution is a ridge regression."""
    gram, cross, square = _unpack(group_moments.sum(axis=0))
    values, vectors = np.linalg.eigh(gram[1:, 1:])
    values, vectors = values[values > _RIDGE], vectors[:, values > _RIDGE]
    projected = vectors.T @ cross[1:]

    def excess(log_ridge: float) -> float:
        """0 at the ridge for which the two problems have the same first-order condition."""
        coef = projected / (values + np.exp(log_ridge))
        error = np.sqrt(max(square - 2 * coef @ projected + coef**2 @ values, 1e-12))
        return float(np.exp(log_ridge) * np.linalg.norm(coef) - radius * error)

    low, high = np.log(_RIDGE), -np.log(_RIDGE)
    if excess(low) >= 0:
        log_ridge = low
    elif excess(high) <= 0:
        log_ridge = high
    else:
        log_ridge = brentq(excess, low, high)
    return np.r_[0, vectors @ (projected / (values + np.exp(log_ridge)))]


class Adversary:
    """SAL's objective, as a function of how easily the adversary can move each column.

    A column's ease is 1 / (gamma · its cost). The inner problem fits the coefficients against that
    adversary, starting from the last call's answer. `softness` smooths the range of the losses.
    """

    def __init__(self, group_moments: Array, alpha: float, softness: float) -> None:
        self._pooled, self._each = _unpack(group_moments.sum(axis=0)), _unpack_each(group_moments)
        self._alpha, self._softness = alpha, softness
        self._coef = np.zeros(group_moments.shape[1] - 1)

    def inner(self, ease: Array) -> tuple[Array, float, tuple[Array, bool]]:
        """Minimise the adversarial loss MSE / (1 − Σ easeⱼ βⱼ²), by Dinkelbach's iteration.

        Returns the coefficients, that loss, and the Cholesky factor of the last ridge regression.
        """
        gram, cross, square = self._pooled
        ease = np.r_[0, ease]  # the intercept cannot be moved

        def loss_of(coef: Array) -> float:
            error = max(square + coef @ (gram @ coef - 2 * cross), 0)
            denominator = 1 - ease @ coef**2
            return float(error / denominator) if denominator > 0 else np.inf

        loss = min(loss_of(self._coef), float(square))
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
        ease = np.exp(log_ease)
        gram, cross, square = self._each
        coef, loss, factor = self.inner(ease)
        slopes = gram @ coef - cross
        losses = (slopes - cross) @ coef + square
        scaled = np.array([losses, -losses]) / self._softness
        ends = np.logaddexp.reduce(scaled, axis=1)
        value = losses.sum() + self._alpha * self._softness * ends.sum()
        # Each environment's weight in the gradient, then implicit differentiation of `inner`.
        shares = 1 + self._alpha * np.subtract(*np.exp(scaled - ends[:, None]))
        pull = cho_solve(factor, 2 * shares @ slopes, check_finite=False)[1:] * ease * coef[1:]
        used = ease * coef[1:] ** 2
        return float(value), -loss * (pull + pull.sum() * used / max(1 - used.sum(), 1e-12))


def sal(group_moments: Array, gamma: float, alpha: float) -> tuple[Array, Array]:
    """The coefficients, and each column's cost: from 1 to 10⁹, with ease = 1 / (gamma · cost)."""
    most, size = -np.log(gamma), group_moments.shape[1] - 2
    start = np.full(size, np.clip(np.log(0.1), most - np.log(1e9), most))
    scale = max(
        Adversary(group_moments, 0, 1).inner(np.zeros(size))[1], 1e-9
    )  # the loss of least squares
    adversary = Adversary(group_moments, alpha, 0.02 * scale)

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
