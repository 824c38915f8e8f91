"""Find the columns whose coefficients do not survive a change of weights.

A column with no effect of its own gets a coefficient only by standing in for what a linear model
misses. Weights that favour the centre of the data leave the model less to miss, so that coefficient
shrinks, and the columns that it is correlated with take up the loss. Weights that depend on X alone
do not change the distribution of y given X, so a correctly specified coefficient does not move.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from stablefit._backend import _native
from stablefit._solvers.hrm.standardised import StandardisedRows
from stablefit._solvers.nonlinear_terms import EXPLAINED, NonlinearFit, fit_nonlinear_terms
from stablefit._utils.types import Array

# A stand-in keeps at most this share of its coefficient under the weights,
_MOST_LEFT = 0.8
# and at most this share once the other columns' nonlinear terms are in the model.
_MOST_NONLINEAR_LEFT = 0.5
# Its multiple correlation with the other columns is at least this.
_LEAST_CORRELATION = 0.4
# Those correlations predict how the others' coefficients change when its own shrinks. The actual
# change has at least this share of the predicted size, and this cosine with its direction.
_LEAST_TAKEN_UP = 0.5
_LEAST_COSINE = 0.75


@dataclass(frozen=True)
class Fit:
    """Weighted least squares on a table of (targets, columns), whose row is u = (1, the row).

    A row's influence on the coefficients is its weight times its residual times `sensitivity` · u.
    """

    table: Array
    weights: Array | float
    counts: Array  # how many rows each row stands for
    sums: Array  # of uuᵀ, under the weights and the counts
    coef: Array  # (columns, targets)
    sensitivity: Array  # for each column, a linear map of u
    residuals: Array  # for each target, a linear map of u

    @classmethod
    def of(cls, table: Array, n_targets: int, weights: Array | float, counts: Array) -> "Fit":
        sums = _native.weighted_moments(table, weights * counts, None)
        centred = np.eye(len(sums))[1:]
        centred[:, 0] = -sums[0, 1:] / sums[0, 0]
        y, x = centred[:n_targets], centred[n_targets:]
        scatter = sums[1:, 1:] + np.outer(centred[:, 0], sums[0, 1:])
        inverse = np.linalg.pinv(scatter[n_targets:, n_targets:], 1e-10, hermitian=True)
        coef = inverse @ scatter[n_targets:, :n_targets]
        return cls(table, weights, counts, sums, coef, inverse @ x, y - coef.T @ x)

    def covariance(self, other: "Fit", target: int) -> Array:
        """The sandwich covariance of these coefficients with another fit's to the same table."""
        maps = np.column_stack([self.residuals[target], other.residuals[target]])
        own, others = _native.combine_columns(self.table, maps).T
        mass = own * others * (self.weights * other.weights) * self.counts
        sums = _native.weighted_moments(self.table, mass, None)
        return self.sensitivity @ sums @ other.sensitivity.T

    def squares(self, maps: Array) -> Array:
        """The weighted sum of the squares of each linear map of u."""
        return np.maximum((maps @ self.sums * maps).sum(axis=1), 0)


def _z(values: Array, variances: Array) -> Array:
    return values / np.sqrt(np.maximum(variances, 0) + 1e-18)


class Outcome(NamedTuple):
    """What `Selection.run` found. The arrays have an entry for each column."""

    kept: Array  # bool: significant, and neither a stand-in nor excluded
    stand_in: Array  # bool
    left: Array  # the share of its coefficient that the weights left, or 1 if it was not tested
    nonlinear_left: Array  # the share left by the others' nonlinear terms, or NaN if not tested
    any_effect: bool  # whether any column is significant. If not, the strongest is kept


@dataclass(frozen=True)
class Selection:
    """The search for insignificant columns and stand-ins, on standardised columns and targets."""

    data: StandardisedRows
    counts: Array  # how many rows each row stands for
    sources: Array  # columns with one source are kept or dropped together
    many_valued: Array  # bool: the columns with more than two values
    min_ess: float  # the effective sample size of the weights, as a fraction
    threshold: float  # the critical value of every z-test

    @classmethod
    def of(
        cls,
        data: StandardisedRows,
        sources: Array,
        n_values: Array,
        min_ess: float = 0.5,
        threshold: float = 3,
    ) -> "Selection":
        rows = data.rows
        weights = np.ones(len(rows.X)) if rows.sample_weight is None else rows.sample_weight
        counts = weights * (data.count / weights.sum())
        return cls(data, counts, sources, n_values > 2, min_ess, threshold)

    def run(
        self,
        excluded: Array | None = None,
        judge: Callable[[int, NonlinearFit], bool] | None = None,
    ) -> Outcome:
        """Remove stand-ins and test again, until none is found. `excluded` columns are left out.

        `judge`, if given, replaces the rule for whether a column that shrinks is a stand-in.
        """
        width = len(self.sources)
        stand_in = np.zeros(width, bool)
        left, nonlinear_left = np.ones(width), np.full(width, np.nan)
        if excluded is None:
            excluded = np.zeros(width, bool)
        first = 1 + self.data.n_targets
        Y, X = np.split(self.data.rows.X, [self.data.n_targets], axis=1)
        relevance = np.abs(self.data.moments[1:first, first:]).max(axis=0)
        while True:
            remaining = ~stand_in & ~excluded
            kept, any_effect = self._significant(remaining)
            shrunk, taken_up, left[kept] = self._shrunk(kept)
            # The nonlinear terms use the significant columns first, and then the others too: causes
            # that a stand-in has made insignificant may be what it stands in for.
            factors = np.lexsort([-relevance, ~kept])
            factors = factors[(self.many_valued & remaining)[factors]]
            found, used = np.zeros_like(kept), np.flatnonzero(kept)
            for j, is_taken_up in zip(used[shrunk], taken_up[shrunk], strict=True):
                fit = fit_nonlinear_terms(X, Y, self.counts, j, used, factors)
                nonlinear_left[j] = fit.coefficient_left if fit else np.nan
                if judge:
                    found[j] = fit is not None and judge(j, fit)
                elif fit:
                    half_explained = fit.coefficient_left < _MOST_NONLINEAR_LEFT
                    found[j] = fit.within(EXPLAINED) or (is_taken_up and half_explained)
                else:
                    found[j] = is_taken_up
            if not found.any() or not (remaining & ~found).any():
                return Outcome(kept, stand_in, left, nonlinear_left, any_effect)
            stand_in |= found

    def _fit(self, kept: Array) -> Fit:
        """Least squares without weights, on a table of the targets and the kept columns."""
        data, table = self.data, self.data.rows.X
        if not kept.all():
            used = np.r_[False, np.ones(data.n_targets, bool), kept]
            table = _native.combine_columns(table, data.basis(np.flatnonzero(used)))
        return Fit.of(table, data.n_targets, 1.0, self.counts)

    def _significant(self, kept: Array) -> tuple[Array, bool]:
        """Backward elimination, which drops the weaker half of the insignificant sources at a time.

        Returns flags for the columns that are left, and whether those are significant: the last
        source stays even if it is not.
        """
        while True:
            present = np.unique(self.sources[kept])
            fit, strength = self._fit(kept), np.zeros(self.sources[-1] + 1)
            sandwich = _native.squared_products(
                fit.table, self.counts, fit.sensitivity, fit.residuals
            )
            # The sandwich alone would trust a rare level, whose few residuals are fitted away.
            noise = fit.squares(fit.residuals) / self.counts.sum()
            variance = np.maximum(sandwich, np.outer(fit.squares(fit.sensitivity), noise))
            z = _z(np.abs(fit.coef), variance)
            np.maximum.at(strength, self.sources[kept], z.max(axis=1))
            order = present[np.argsort(strength[present], kind="stable")]
            weak = order[strength[order] < self.threshold]
            if len(weak) == 0 or len(present) == 1:
                return kept, len(weak) == 0
            kept = kept & ~np.isin(self.sources, weak[: (len(weak) + 1) // 2])

    def _central_weights(self, table: Array, columns: Array) -> Array:
        """Weights exp(−γ · the squared distance from the mean), with γ set by the ESS.

        `columns` flags the columns that count, among those after the table's targets.
        """
        form = np.diag(np.r_[np.zeros(1 + self.data.n_targets), columns])
        distance = _native.row_scores(table, None, form)
        distance = np.maximum(distance - distance[self.counts > 0].min(), 0) / columns.sum()

        def excess_ess(rate: float) -> float:
            w = np.exp(-rate * distance)
            ess = (self.counts @ w) ** 2 / (self.counts.sum() * (self.counts @ w**2))
            return ess - self.min_ess

        if excess_ess(100) >= 0:
            rate = 100.0
        elif excess_ess(0) <= 0:
            rate = 0.0
        else:
            rate = brentq(excess_ess, 0, 100)
        return np.exp(-rate * distance)

    def _shrunk(self, kept: Array) -> tuple[Array, Array, Array]:
        """Compare the kept columns' coefficients with and without the central weights.

        Returns, for each kept column: whether its coefficient shrinks, whether the others take up
        the loss, and the share that is left, for the target that it predicts most clearly.
        """
        fell, found = np.zeros((2, kept.sum()), bool)
        left = np.ones(kept.sum())
        if not (kept & self.many_valued).any():
            return fell, found, left
        plain = self._fit(kept)
        n_targets, labels = self.data.n_targets, self.data.labels
        weights = self._central_weights(plain.table, self.many_valued[kept])
        central = Fit.of(plain.table, n_targets, weights, self.counts)
        cov = plain.sums[1 + n_targets :, 1 + n_targets :] / self.counts.sum()
        strongest = np.zeros(len(found))
        for target in range(n_targets):
            before, after = plain.coef[:, target], central.coef[:, target]
            size, scale = before @ cov @ before, 1.0
            if size < 1e-12:
                continue
            if labels:  # a label has no scale: less noise raises every coefficient alike
                scale = max(before @ cov @ after / size, 1e-3)
            change = after / scale - before
            plain_cov, cross = plain.covariance(plain, target), central.covariance(plain, target)
            change_cov = central.covariance(central, target) / scale**2 + plain_cov
            change_cov -= (cross + cross.T) / scale
            if labels:
                rescaling = np.eye(len(before)) - np.outer(before, cov @ before) / size
                change_cov = rescaling @ change_cov @ rescaling.T
            share = 1 + change / np.where(before == 0, np.inf, before)
            strength = np.abs(_z(before, plain_cov.diagonal()))
            shrinkage = -np.sign(before) * _z(change, change_cov.diagonal())
            shrunk = (shrinkage > self.threshold) & self.many_valued[kept]
            # One that changes sign was held down by a stand-in, and is tested again without it.
            shrunk &= (share > -_MOST_LEFT / 2) & (share < _MOST_LEFT) & (strength > self.threshold)
            fell |= shrunk
            found |= self._taken_up(shrunk, before, change, change_cov, cov)
            left = np.where(strength > strongest, share, left)
            strongest = np.maximum(strongest, strength)
        return fell, found, np.where(self.many_valued[kept], left, 1)

    def _taken_up(
        self, shrunk: Array, before: Array, change: Array, change_cov: Array, cov: Array
    ) -> Array:
        """The shrunk columns whose loss went to the others. A cause whose effect is steeper in the
        tails shrinks too, but leaves the others as they were."""
        rest, passed = ~shrunk, np.zeros_like(shrunk)
        if not (shrunk.any() and rest.any()):
            return passed
        within, between = cov[np.ix_(rest, rest)], cov[np.ix_(rest, shrunk)]
        links = between * np.sign(before[shrunk])
        variances = (links * (change_cov[np.ix_(rest, rest)] @ links)).sum(axis=0)
        passed[shrunk] = _z(change[rest] @ links, variances) > self.threshold
        inverse = np.linalg.pinv(within, 1e-10, hermitian=True)
        passed[shrunk] &= (links * (inverse @ links)).sum(axis=0) > _LEAST_CORRELATION**2
        lost = -between @ (change * passed)[shrunk]
        expected, actual = inverse @ lost, change[rest]
        enough = lost @ actual >= _LEAST_TAKEN_UP * (lost @ expected)
        sizes = np.linalg.norm(expected) * np.linalg.norm(actual)
        return passed & enough & (self.data.labels or expected @ actual >= _LEAST_COSINE * sizes)
