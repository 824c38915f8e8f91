"""Which columns' effects survive a change of weights.

A column with no effect of its own gets a coefficient only by standing in for what a linear model
misses. Weights that favour the centre of the data leave the model less to miss, so that coefficient
shrinks, and the columns that it is correlated with take up the loss. Weights that depend on X alone
do not change the law of y given X, so a coefficient that is right stays put.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from stablefit._backend import _native
from stablefit._solvers.bends import EXPLAINED, Bent, bend_the_others
from stablefit._solvers.hrm.mixture import Data
from stablefit._utils.types import Array

_MOST_LEFT = 0.8  # a stand-in keeps at most this share of its coefficient
_LEAST_TAKEN_UP = 0.5  # and the others take up this share of what they could
_LEAST_COSINE = 0.75  # and in the proportions that their correlations with it predict
_LEAST_LINK = 0.4  # its multiple correlation with the others
_MOST_BENT_LEFT = 0.5  # and beside the others' curves and interactions it keeps at most this share


@dataclass(frozen=True)
class Fit:
    """Weighted least squares, with each row's influence on it."""

    coef: Array  # (columns, targets)
    leverage: Array  # (rows, columns)
    residuals: Array  # (rows, targets)

    @classmethod
    def of(cls, X: Array, Y: Array, weights: Array, counts: Array) -> "Fit":
        mass = weights * counts
        x, y = X - mass @ X / mass.sum(), Y - mass @ Y / mass.sum()
        gram = _native.weighted_moments(x, mass, None)[1:, 1:]
        leverage = (x * weights[:, None]) @ np.linalg.pinv(gram, 1e-10, hermitian=True)
        coef = leverage.T @ (y * counts[:, None])
        return cls(coef, leverage, y - x @ coef)

    def influence(self, target: int) -> Array:
        return self.leverage * self.residuals[:, target, None]


class Outcome(NamedTuple):
    kept: Array
    stand_in: Array
    left: Array  # the share of its coefficient that the weights left, or 1 if it was not tested
    bent_left: Array  # the same with the others' bends in the model, or NaN
    any_effect: bool  # if not, the strongest column is kept


@dataclass(frozen=True)
class Selection:
    """Standardised columns and targets. A row counts as `counts` rows."""

    X: Array
    Y: Array
    counts: Array
    sources: Array  # columns with one source are kept or dropped together
    graded: Array  # bool: the columns with more than two values
    min_ess: float
    threshold: float
    labels: bool

    @classmethod
    def of(
        cls, data: Data, sources: Array, n_values: Array, min_ess: float = 0.5, threshold: float = 3
    ) -> "Selection":
        rows, split = data.rows, data.n_targets
        weights = np.ones(len(rows.X)) if rows.sample_weight is None else rows.sample_weight
        counts = weights * (data.count / weights.sum())
        X, Y = rows.X[:, split:], rows.X[:, :split]
        return cls(X, Y, counts, sources, n_values > 2, min_ess, threshold, data.labels)

    def run(
        self, aside: Array | None = None, judge: Callable[[int, Bent], bool] | None = None
    ) -> Outcome:
        """Test the columns that are not set `aside`. A `judge` decides on those that shrink."""
        stand_in, left = np.zeros(len(self.sources), bool), np.ones(len(self.sources))
        bent_left, aside = np.full(len(left), np.nan), stand_in.copy() if aside is None else aside
        links = np.abs((self.Y.T * self.counts) @ self.X).max(axis=0)
        while True:
            kept, any_effect = self._significant(~stand_in & ~aside)
            shrunk, taken_up, left[kept] = self._shrunk(kept)
            # Causes that a stand-in has made insignificant may be what it stands in for.
            order = np.lexsort([-links, ~kept])
            order = order[(self.graded & ~stand_in & ~aside)[order]]
            found, used = np.zeros_like(kept), np.flatnonzero(kept)
            for j, taken in zip(used[shrunk], taken_up[shrunk], strict=True):
                bent = bend_the_others(self.X, self.Y, self.counts, j, used, order)
                bent_left[j] = bent.left if bent else np.nan
                if judge:
                    found[j] = bent is not None and judge(j, bent)
                elif bent:
                    found[j] = bent.within(EXPLAINED) or (taken and bent.left < _MOST_BENT_LEFT)
                else:
                    found[j] = taken
            if not found.any() or not (~found & ~stand_in & ~aside).any():
                return Outcome(kept, stand_in, left, bent_left, any_effect)
            stand_in |= found

    def _fit(self, kept: Array, weights: Array | None = None) -> Fit:
        uniform = np.ones(len(self.X))
        return Fit.of(self.X[:, kept], self.Y, uniform if weights is None else weights, self.counts)

    def _z(self, values: Array, influence: Array) -> Array:
        return values / np.sqrt(self.counts @ np.square(influence) + 1e-18)

    def _significant(self, kept: Array) -> tuple[Array, bool]:
        """Drop the weaker half of the insignificant sources, until none is left. One stays."""
        while True:
            present = np.unique(self.sources[kept])
            fit, strength = self._fit(kept), np.zeros(self.sources[-1] + 1)
            variance = np.square(fit.leverage).T @ (np.square(fit.residuals) * self.counts[:, None])
            # The sandwich alone would trust a rare level, whose few residuals are fitted away.
            usual = self.counts @ np.square(fit.residuals) / self.counts.sum()
            variance = np.maximum(variance, np.outer(self.counts @ np.square(fit.leverage), usual))
            z = np.abs(fit.coef) / np.sqrt(variance + 1e-18)
            np.maximum.at(strength, self.sources[kept], z.max(axis=1))
            order = present[np.argsort(strength[present], kind="stable")]
            weak = order[strength[order] < self.threshold]
            if len(weak) == 0 or len(present) == 1:
                return kept, len(weak) == 0
            kept = kept & ~np.isin(self.sources, weak[: (len(weak) + 1) // 2])

    def _focus(self, columns: Array) -> Array:
        """Weights exp(−γ · the squared distance from the mean), with γ set by the ESS."""
        distance = np.square(self.X[:, columns]).sum(axis=1)
        distance = np.maximum(distance - distance[self.counts > 0].min(), 0) / columns.sum()

        def spare(rate: float) -> float:
            w = np.exp(-rate * distance)
            return (self.counts @ w) ** 2 / (
                self.counts.sum() * (self.counts @ w**2)
            ) - self.min_ess

        rate = 100.0 if spare(100) >= 0 else 0.0 if spare(0) <= 0 else brentq(spare, 0, 100)
        return np.exp(-rate * distance)

    def _shrunk(self, kept: Array) -> tuple[Array, Array, Array]:
        """Which coefficients the weights shrink, which of those the others take up, and the share
        that is left."""
        (fell, found), left = np.zeros((2, kept.sum()), bool), np.ones(kept.sum())
        if not (kept & self.graded).any():
            return fell, found, left
        plain, focused = self._fit(kept), self._fit(kept, self._focus(kept & self.graded))
        cov = (
            _native.weighted_moments(self.X[:, kept], self.counts, None)[1:, 1:] / self.counts.sum()
        )
        strongest = np.zeros(len(found))
        for target in range(self.Y.shape[1]):
            before, after = plain.coef[:, target], focused.coef[:, target]
            size, scale = before @ cov @ before, 1.0
            if size < 1e-12:
                continue
            if self.labels:  # a label has no scale: less noise raises every coefficient alike
                scale = max(before @ cov @ after / size, 1e-3)
            change = after / scale - before
            influence = focused.influence(target) / scale - plain.influence(target)
            if self.labels:
                influence -= np.outer(influence @ (cov @ before) / size, before)
            share = 1 + change / np.where(before == 0, np.inf, before)
            strength = np.abs(self._z(before, plain.influence(target)))
            shrunk = (-np.sign(before) * self._z(change, influence) > self.threshold) & self.graded[
                kept
            ]
            # One that changes sign was held down by a stand-in, and is tested again without it.
            shrunk &= (share > -_MOST_LEFT / 2) & (share < _MOST_LEFT) & (strength > self.threshold)
            fell |= shrunk
            found |= self._taken_up(shrunk, before, change, influence, cov)
            left = np.where(strength > strongest, share, left)
            strongest = np.maximum(strongest, strength)
        return fell, found, np.where(self.graded[kept], left, 1)

    def _taken_up(
        self, shrunk: Array, before: Array, change: Array, influence: Array, cov: Array
    ) -> Array:
        """The shrunk columns whose loss went to the others. A cause whose effect is steeper in the
        tails shrinks too, but leaves the others as they were."""
        rest, passed = ~shrunk, np.zeros_like(shrunk)
        if not (shrunk.any() and rest.any()):
            return passed
        within, between = cov[np.ix_(rest, rest)], cov[np.ix_(rest, shrunk)]
        links = between * np.sign(before[shrunk])
        passed[shrunk] = self._z(change[rest] @ links, influence[:, rest] @ links) > self.threshold
        inverse = np.linalg.pinv(within, 1e-10, hermitian=True)
        passed[shrunk] &= (links * (inverse @ links)).sum(axis=0) > _LEAST_LINK**2
        lost = -between @ (change * passed)[shrunk]
        expected, actual = inverse @ lost, change[rest]
        enough = lost @ actual >= _LEAST_TAKEN_UP * (lost @ expected)
        sizes = np.linalg.norm(expected) * np.linalg.norm(actual)
        return passed & enough & (self.labels or expected @ actual >= _LEAST_COSINE * sizes)
