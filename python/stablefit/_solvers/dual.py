"""The dual of the reweighting problem, evaluated in one fused pass over the rows.

For standardised features z, let f hold each √m_j z_j and each √(2 P_jk) z_j z_k with j < k, where
m weighs the means and P the pairs. The problem

    min  ½ E[(w − 1)²] + ‖E[w f]‖² / 2λ     subject to  E[w] = 1,  low ≤ w ≤ high

has a smooth, unconstrained dual in x = (ν, θ), whose size does not depend on the number of rows:

    s = 1 + ν + θᵀ(f − E[f])      w = clip(s, low, high)
    D = E[w s − w² / 2] − ν + θᵀE[f] + λ‖θ‖² / 2

Centring f keeps ν from coupling with θ. E is the mean under the rows' existing weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from stablefit._backend import _native
from stablefit._data.device import OnDevice
from stablefit._data.disk import walk
from stablefit._data.features import FeatureMap
from stablefit._data.rows import Rows
from stablefit._solvers.lbfgs import Point, dot
from stablefit._utils.types import Array

_CACHED_VALUES = 1 << 21  # features this few are made once, not once in each pass


class Terms:
    """The layout of (1, f) inside the symmetric matrices on u = (1, z) that the kernels use."""

    def __init__(
        self,
        pair_weights: Array,
        mean_weights: Array,
        correlation: Array,
        factors: Array | None = None,
        gaps: Array | float = 0,
    ) -> None:
        """`factors` are two vectors, if most pair weights are (aⱼbₖ + bⱼaₖ) / 2 and not 1. `gaps`
        are the features' means, if they are centred on a target."""
        self.factors = np.ones((2, len(pair_weights))) if factors is None else factors
        self.pair_weights, self.mean_weights = pair_weights, mean_weights
        self.correlation, self.linear = correlation, not pair_weights.any()
        self.size = len(pair_weights) + 1
        weights = np.zeros((self.size, self.size))
        weights[0] = [1, *mean_weights]
        weights[1:, 1:] = 2 * np.triu(pair_weights, 1)
        self._index = np.flatnonzero(weights)
        self.columns = np.divmod(self._index, self.size)  # each term's two positions in u
        self.scale = np.sqrt(weights.ravel()[self._index])
        moments = np.pad(correlation, (1, 0))
        moments[0, 1:] = gaps
        self.means = self.read(moments)  # (0, E[f])

    def exceptions(self) -> Array:
        """How far each pair's weight falls short of what the factors give."""
        product = np.outer(*self.factors)
        short = (product + product.T) / 2 - self.pair_weights
        return np.where(np.abs(short) > 1e-12 * product, short, 0)

    def read(self, moments: Array) -> Array:
        """(E[w], E[w f]) from E[w uuᵀ]."""
        return self.scale * moments.ravel()[self._index]

    def form(self, x: Array) -> Array:
        """The matrix A with s = uᵀAu."""
        form, (j, k) = np.zeros((self.size, self.size)), self.columns
        form[j, k] = form[k, j] = self.scale * x / 2
        form[0, 0] = x[0] + 1 - dot(self.means, x)
        return form


@dataclass(frozen=True)
class Dual:
    """D, without its term in λ."""

    rows: Rows
    features: FeatureMap
    terms: Terms
    low: float
    high: float
    device: Any = None  # a CUDA device for the passes
    usual: Array | None = None  # if some features are rare levels: their values outside, and 0

    @cached_property
    def _run_pass(self) -> Callable[[Array, float, float], tuple[Array, float]]:
        rows = self.rows.on(self.device)
        on_cpu = partial(_cpu_pass, self.terms.linear and not rows.is_packed)
        if len(rows.X) == 0:
            return partial(on_cpu, rows, None)
        if isinstance(rows.X, OnDevice):
            from stablefit._backend.cuda.fit import DualPass

            return DualPass(*rows.on_device(), self.features)
        if rows.is_packed or len(rows.X) * self.terms.size > _CACHED_VALUES:
            return partial(on_cpu, rows, self.features)
        return partial(
            on_cpu, Rows(_native.features(rows.X[:], self.features), rows.sample_weight), None
        )

    def same_as(self, other: "Dual") -> bool:
        """Judged by the moments, which other rows or other features would not repeat exactly."""
        sizes = [(dual.rows.count, dual.low, dual.high) for dual in (self, other)]
        return sizes[0] == sizes[1] and np.array_equal(self.terms.means, other.terms.means)

    def origin(self) -> Point:
        """Uniform weights, which need no pass."""
        return Point(np.zeros_like(self.terms.means), 0.5, self.terms.means, 0.0)

    def sums(self, x: Array) -> Array:
        """One pass on every rank: the sums of w, of w f and of (w − 1)²."""
        return self.rows.comm.total(self._own_sums, self.terms.form(x))

    def _own_sums(self, form: Array) -> Array:
        moments, squares = self._run_pass(form, self.low, self.high)
        return np.append(self.terms.read(moments), squares)

    def hessian_change(self, old: Array | None, new: Array) -> Array:
        """On every rank: D's Hessian at `new` less that at `old`. That takes only the rows
        that have crossed a bound."""
        return self.rows.comm.total(self._own_change, old, new) / self.rows.total

    def _own_change(self, old: Array | None, new: Array) -> Array:
        (j, k), terms = self.terms.columns, self.terms
        total = np.zeros((len(j), len(j)))
        forms = [terms.form(x) for x in (new, old) if x is not None]
        for X, weights in walk(self.rows.X, self.rows.sample_weight, step=1 << 13):
            scores = np.array([_native.row_scores(X, self.features, form) for form in forms])
            free = (self.low < scores) & (scores < self.high)
            mass = (free[0] * 1.0 - free[1:].sum(0)) * (1 if weights is None else weights)
            if len(at := np.flatnonzero(mass)):
                z = _native.features(np.asarray(X[at], np.float64), self.features)
                u = np.vstack([np.ones(len(at)), z.T])
                f = u[j] * u[k] * terms.scale[:, None] - terms.means[:, None]
                total += (f * mass[at]) @ f.T
        return total

    def evaluate(self, x: Array) -> Point:
        """For rank 0, while the others wait for each x and answer with `sums`."""
        rows, means = self.rows, self.terms.means
        averages = self.sums(rows.comm.share(x)) / rows.total
        sums, spread = averages[:-1], float(averages[-1])
        if not np.isfinite(spread):
            raise ValueError(
                f"The weights overflow {rows.X.dtype}. Remove the outliers of X, rescale "
                "pair_weights, or pass float64."
            )
        excess = sums[0] - 1
        gradient = sums - excess * means
        gradient[0] = excess
        value = dot(x, gradient) + (1 - spread) / 2
        return Point(x, value, gradient, max(spread - excess**2, 0) / max(sums[0], 1e-9) ** 2)


def _cpu_pass(
    linear: bool, rows: Rows, features: FeatureMap | None, form: Array, low: float, high: float
) -> tuple[Array, float]:
    kernel = _native.linear_pass if linear else _native.dual_pass
    results = (kernel(X, w, features, form, low, high) for X, w in rows.blocks())
    moments, squares = next(results, None) or (np.zeros_like(form), 0.0)
    for more_moments, more_squares in results:
        moments += more_moments
        squares += more_squares
    return moments, squares
