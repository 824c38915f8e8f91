"""The dual of the reweighting problem, evaluated in one fused pass over the rows.

For standardised features z, let f hold each √m_j z_j and each √(2 P_jk) z_j z_k with j < k, where
m weighs the means and P the pairs. The problem

    min  E[φ(w)] + ‖E[w f]‖² / 2λ     subject to  E[w] = 1,  low ≤ w ≤ high

has a smooth, unconstrained dual in x = (ν, θ), whose size does not depend on the number of rows:

    s = 1 + ν + θᵀ(f − E[f])
    D = ½ + E[w (s − 1) − φ(w)] − ν + θᵀE[f] + λ‖θ‖² / 2

    quadratic objective:   φ = (w − 1)² / 2        w = clip(s, low, high)
    entropy objective:     φ = w log w − w + 1     w = clip(exp(s − 1), low, high)

Centring f keeps ν from coupling with θ. E is the mean under the rows' existing weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stablefit._backend import _native
from stablefit._data.device import OnDevice
from stablefit._data.disk import row_blocks
from stablefit._data.features import FeatureMap
from stablefit._data.rows import Rows
from stablefit._solvers.lbfgs import Point, dot
from stablefit._utils.types import Array

if TYPE_CHECKING:
    import torch

_CACHED_VALUES = 1 << 21  # features this few are made once, not once in each pass
OBJECTIVES = ("quadratic", "entropy")

PassSums = tuple[Array, float, float]  # of w uuᵀ, of (w − 1)² and of φ(w)


class Terms:
    """The layout of (1, f) inside the symmetric matrices on u = (1, z) that the kernels use."""

    def __init__(
        self,
        pair_weights: Array,
        mean_weights: Array,
        correlation: Array,
        factors: Array | None = None,
        offsets: Array | float = 0,
    ) -> None:
        """`factors` are two vectors, if most pair weights are (aⱼbₖ + bⱼaₖ) / 2 and not 1.
        `offsets` are the features' means, if they are centred on a target."""
        self.factors = np.ones((2, len(pair_weights))) if factors is None else factors
        self.pair_weights, self.mean_weights = pair_weights, mean_weights
        self.correlation, self.linear = correlation, not pair_weights.any()
        self.size = len(pair_weights) + 1
        weights = np.zeros((self.size, self.size))
        weights[0] = [1, *mean_weights]
        weights[1:, 1:] = 2 * np.triu(pair_weights, 1)
        self._index = np.flatnonzero(weights)
        self.columns = np.divmod(self._index, self.size)  # each term's two positions in u
        self.n_leading = int(self.columns[0].max()) + 1  # the rows of the matrix that hold terms
        self.scale = np.sqrt(weights.ravel()[self._index])
        moments = np.pad(correlation, (1, 0))
        moments[0, 1:] = offsets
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


class Move(NamedTuple):
    """Two points between which the Hessian's change is wanted. None stands for a Hessian of 0."""

    old: Array | None
    new: Array


class Twice(NamedTuple):
    """A point at which the Hessian is wanted with the gradient."""

    x: Array


@dataclass(frozen=True)
class Dual:
    """D, without its term in λ."""

    rows: Rows
    features: FeatureMap
    terms: Terms
    low: float
    high: float
    device: "torch.device | None" = None  # a GPU for the passes
    usual: Array | None = None  # if some features are rare levels: their values outside, and 0
    is_entropy: bool = False

    @cached_property
    def _run_pass(self) -> Callable[[Array, float, float, bool], PassSums]:
        rows = self.rows.on(self.device)
        on_cpu = partial(_cpu_pass, self.terms.n_leading)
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
        sizes = [(dual.rows.count, dual.low, dual.high, dual.is_entropy) for dual in (self, other)]
        return sizes[0] == sizes[1] and np.array_equal(self.terms.means, other.terms.means)

    def origin(self) -> Point:
        """Uniform weights, which need no pass."""
        return Point(np.zeros_like(self.terms.means), 0.5, self.terms.means, 0.0)

    def sums(self, x: Array) -> Array:
        """One pass over all shards: the sums of w, of w f, of (w − 1)² and of φ(w)."""
        return self.rows.reduce(self._shard_sums, self.terms.form(x))

    def _shard_sums(self, shard: Rows, form: Array) -> Array:
        # `_run_pass` has been prepared for this same shard, and is kept between passes.
        moments, *others = self._run_pass(form, self.low, self.high, self.is_entropy)
        return np.append(self.terms.read(moments), others)

    def sums_twice(self, x: Array) -> Array:
        """For linear terms, in one pass: `sums`, and after them the sums that make the Hessian."""
        return self.rows.reduce(self._shard_sums_twice, self.terms.form(x))

    def _shard_sums_twice(self, shard: Rows, form: Array) -> Array:
        terms, rule = self.terms, (self.low, self.high, self.is_entropy)
        sums, (slopes, block_slopes) = np.zeros(len(terms.means) + 2), np.zeros((2, *form.shape))
        for X, base in shard.blocks():
            moments, *others = _native.dual_pass(
                X, base, self.features, form, *rule, 1, block_slopes
            )
            sums += np.append(terms.read(moments), others)
            slopes += block_slopes
        from_u = np.eye(terms.size)[terms.columns[1]] * terms.scale[:, None]
        from_u[:, 0] -= terms.means
        return np.append(sums, from_u @ slopes @ from_u.T)

    def hessian_change(self, old: Array | None, new: Array) -> Array:
        """D's Hessian at `new` less that at `old`. For the quadratic objective, only the rows that
        have crossed a bound add to it."""
        return self.rows.reduce(self._shard_change, old, new) / self.rows.total

    def follow(self, request: Array | Move | Twice) -> Array:
        """Take part in a pass that the process which runs the search has announced."""
        if isinstance(request, Move):
            return self.hessian_change(*request)
        return self.sums_twice(request.x) if isinstance(request, Twice) else self.sums(request)

    def _shard_change(self, shard: Rows, old: Array | None, new: Array) -> Array:
        (j, k), terms = self.terms.columns, self.terms
        total = np.zeros((len(j), len(j)))
        for X, weights in row_blocks(shard.X, shard.sample_weight, step=1 << 13):
            change = self._slopes(X, new) - (0 if old is None else self._slopes(X, old))
            mass = change * (1 if weights is None else weights)
            if len(at := np.flatnonzero(mass)):
                z = _native.features(np.asarray(X[at], np.float64), self.features)
                u = np.vstack([np.ones(len(at)), z.T])
                f = u[j] * u[k] * terms.scale[:, None] - terms.means[:, None]
                total += (f * mass[at]) @ f.T
        return total

    def _slopes(self, X: Array, x: Array) -> Array:
        """Each row's dw/ds, which is 0 at a bound."""
        scores = _native.row_scores(X, self.features, self.terms.form(x))
        if not self.is_entropy:
            return ((self.low < scores) & (scores < self.high)).astype(np.float64)
        weights = np.zeros(len(X))
        _native.weights_from_scores(scores, 0, np.inf, True, weights)
        return weights * ((self.low < weights) & (weights < self.high))

    def evaluate(self, x: Array) -> Point:
        """For the process that runs the search, while the others `follow`."""
        return self._point(x, self.sums(self.rows.announce(x)) / self.rows.total)

    def evaluate_twice(self, x: Array) -> tuple[Point, Array]:
        """As `evaluate`, with the Hessian. The terms must be linear."""
        averages = self.sums_twice(self.rows.announce(Twice(x)).x) / self.rows.total
        sums, hessian = np.split(averages, [len(x) + 2])
        return self._point(x, sums), hessian.reshape(len(x), len(x))

    def _point(self, x: Array, averages: Array) -> Point:
        rows, means = self.rows, self.terms.means
        sums, (spread, divergence) = averages[:-2], averages[-2:].tolist()
        if not np.isfinite(spread):
            raise ValueError(
                f"The weights overflow {rows.dtype}. Remove the outliers of X, rescale "
                "pair_weights, or pass float64."
            )
        excess = sums[0] - 1
        gradient = sums - excess * means
        gradient[0] = excess
        value = dot(x, gradient) + (0.5 - divergence)
        return Point(x, value, gradient, max(spread - excess**2, 0) / max(sums[0], 1e-9) ** 2)


def _cpu_pass(
    n_leading: int,
    rows: Rows,
    features: FeatureMap | None,
    form: Array,
    low: float,
    high: float,
    is_entropy: bool,
) -> PassSums:
    results = (
        _native.dual_pass(X, base, features, form, low, high, is_entropy, n_leading)
        for X, base in rows.blocks()
    )
    moments, spread, divergence = next(results, None) or (np.zeros_like(form), 0.0, 0.0)
    for more_moments, more_spread, more_divergence in results:
        moments += more_moments
        spread += more_spread
        divergence += more_divergence
    return moments, spread, divergence
