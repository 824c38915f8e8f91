"""The same dual for few rows and many columns, by Newton's method in the space of the rows.

There the dual has far more unknowns than rows, and L-BFGS needs thousands of passes. But θ is a
combination Fᵀa of the rows' terms, so only Q = FFᵀ matters, and with K = ZZᵀ that is K + K ∘ K less
the pairs left out. With π the rows' shares, s = ν + Qa and w = clip(s), the optimum has
λa = −π ∘ w and Σπw = 1. Those equations are linear once it is known which rows are clipped.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq

from stablefit._backend import _native
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.lbfgs import dot
from stablefit._utils.types import Array

_MAX_ROWS = 4096
_MAX_CORRECTION_COST = 1e11


def cost_in_passes(dual: Dual) -> float:
    """A whole search by Newton's method, in steps of L-BFGS. Infinite where it does not suit."""
    n, terms = dual.rows.count, dual.terms
    if dual.is_entropy or n > _MAX_ROWS or len(terms.means) <= n * (0.5 if n <= 1024 else 2):
        return math.inf
    corrections = int(np.count_nonzero(terms.exceptions())) * n**2
    if corrections > _MAX_CORRECTION_COST:
        return math.inf
    step = 2 * n * terms.size**2 + 3000 * len(terms.means) + 1e7  # in flops, Python's share too
    return (4 * n**3 + 6 * n**2 * terms.size + corrections) / step


def _row_kernel(z: Array, terms: Terms) -> Array:
    short, (a, b) = terms.exceptions(), terms.factors
    kernel = ((z * a) @ z.T) * ((z * b) @ z.T) + (z * terms.mean_weights) @ z.T
    first, second = np.nonzero(np.triu(short))
    for start in range(0, len(first), 1024):
        j, k = first[start : start + 1024], second[start : start + 1024]
        products = z[:, j] * z[:, k]
        kernel -= (products * (short[j, k] * (1 + (j != k)))) @ products.T
    return kernel


class RowNewton:
    """Has the interface of `RidgeLBFGS`. Each Newton step counts as one pass."""

    def __init__(self, dual: Dual, ridge: float) -> None:
        X, sample_weight = dual.rows.X, dual.rows.sample_weight
        share = (np.ones(len(X)) if sample_weight is None else sample_weight) / dual.rows.total
        kept = share > 1e-100
        self._dual, self._share = dual, share[kept]
        self._z = _native.features(np.asarray(X[kept], np.float64), dual.features)
        self._kernel = _row_kernel(self._z, dual.terms)
        self._least_ridge = 1e-11 * float(self._share @ self._kernel.diagonal())
        self._nu, self._a = 1.0, np.zeros_like(self._share)
        self._scores = np.ones_like(self._share)
        self.ridge = ridge

    @property
    def spread(self) -> float:
        return float(self._share @ (self._clip(self._scores) - 1) ** 2)

    @property
    def dependence(self) -> float:
        mass = self._share * self._clip(self._scores)
        return math.sqrt(max(float(mass @ self._kernel @ mass), 0))

    @property
    def x(self) -> Array:
        x = self._dual.terms.read(_native.weighted_moments(self._z, self._a, None))
        x[0] = self._nu - 1 + dot(self._dual.terms.means, x)
        return x

    def solve(self, ridge: float, tol: float, before_pass: Callable[[], None]) -> None:
        self.ridge = ridge
        ridge, first = max(ridge, self._least_ridge), True
        while True:
            before_pass()
            nu, a = self._newton_target(ridge)
            scores = nu + self._kernel @ a
            old = self._clip(self._scores)
            moved = math.sqrt(self._share @ (self._clip(scores) - old) ** 2)
            settled = np.array_equal(self._side(scores), self._side(self._scores))
            # The first step keeps the last λ's clipped rows, a better guess than its point.
            length = 1.0 if first or settled else self._step_length(nu, a, scores, ridge)
            self._nu += length * (nu - self._nu)
            self._a += length * (a - self._a)
            self._scores += length * (scores - self._scores)
            self._restore_mean()
            if settled or (not first and (moved <= tol or length == 0)):
                return
            first = False

    def _clip(self, scores: Array) -> Array:
        return scores.clip(self._dual.low, self._dual.high)

    def _side(self, scores: Array) -> Array:
        return np.sign(scores - self._clip(scores))

    def _newton_target(self, ridge: float) -> tuple[float, Array]:
        weights = self._clip(self._scores)
        distance = np.abs(self._scores - weights)
        free = distance == distance.min()
        a = np.where(free, 0, -self._share * weights / ridge)
        system = self._kernel[np.ix_(free, free)]
        system[np.diag_indices_from(system)] += ridge / self._share[free]
        sides = np.column_stack([(self._kernel @ a)[free], np.ones(len(system))])
        pull, unit = cho_solve(cho_factor(system.T, overwrite_a=True), sides).T
        nu = (1 / ridge + a.sum() - pull.sum()) / unit.sum()
        a[free] = -pull - nu * unit
        return float(nu), a

    def _step_length(self, nu: float, a: Array, scores: Array, ridge: float) -> float:
        """Where on the way to the target the dual is least."""
        d_nu, d_a, d_scores = nu - self._nu, a - self._a, scores - self._scores

        def slope(length: float) -> float:
            mass = self._share * self._clip(self._scores + length * d_scores)
            return dot(mass, d_scores) - d_nu + ridge * dot(self._a + length * d_a, d_scores - d_nu)

        if slope(0) >= 0:
            return 0.0
        return 1.0 if slope(1) <= 0 else brentq(slope, 0, 1, disp=False)

    def _restore_mean(self) -> None:
        def excess(shift: float) -> float:
            return dot(self._share, self._clip(self._scores + shift)) - 1

        reach = np.abs(self._scores - 1).max() + 1
        shift = brentq(excess, -reach, reach, disp=False)
        self._nu += shift
        self._scores += shift
