"""Least squares under two sets of weights, with sandwich errors for how the two fits differ."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stablefit._backend import _native
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._utils.types import Array


def z_scores(values: Array, variances: Array) -> Array:
    return values / np.sqrt(np.maximum(variances, 0) + 1e-18)


class Fit:
    """Weighted least squares on a table of (targets, columns), whose row is u = (1, the row).

    A row's influence on the coefficients is its weight times its residual times `sensitivity` · u.
    """

    def __init__(
        self,
        table: Array,
        n_targets: int,
        used: Array,
        counts: Array,
        weights: Array | float = 1.0,
        sums: Array | None = None,
    ) -> None:
        """`used` has the places in u of the model's columns, and a row stands for `counts` rows.

        `sums` are those of uuᵀ under the weights and the counts, if they are known already.
        """
        self.table, self.n_targets, self.used = table, n_targets, used
        self.counts, self.weights = counts, weights
        if sums is None:
            sums = _native.weighted_moments(table, weights * counts, None)
        self.sums = sums
        centred = np.eye(len(sums))
        centred[:, 0] -= sums[0] / sums[0, 0]
        targets = slice(1, 1 + n_targets)
        scatter = sums[used] + np.outer(centred[used, 0], sums[0])
        inverse = np.linalg.pinv(scatter[:, used], 1e-10, hermitian=True)
        self.coef = inverse @ scatter[:, targets]  # (columns, targets)
        # Linear maps of u, one for each column and one for each target.
        self.sensitivity = inverse @ centred[used]
        self.residual_maps = centred[targets] - self.coef.T @ centred[used]

    @classmethod
    def of(cls, data: StandardisedRows, kept: Array) -> "Fit":
        """The fit to the flagged columns, with no weights but the rows' own."""
        table, sums = data.rows.X, data.moments * data.count
        used = data.first + np.flatnonzero(kept)
        if 3 * len(used) <= data.width:  # a copy is then small, and makes each pass much faster
            places = np.r_[: data.first, used]
            table, sums = table.T[places[1:] - 1].T, sums[np.ix_(places, places)]
            used = np.arange(data.first, len(places))
        return cls(table, data.n_targets, used, data.counts, sums=sums)

    def reweighted(self, weights: Array) -> "Fit":
        return Fit(self.table, self.n_targets, self.used, self.counts, weights)

    @property
    def column_covariance(self) -> Array:
        return self.sums[np.ix_(self.used, self.used)] / self.sums[0, 0]

    @cached_property
    def _residuals(self) -> Array:
        return _native.combine_columns(self.table, np.ascontiguousarray(self.residual_maps.T))

    def covariance(self, other: "Fit", target: int) -> Array:
        """The sandwich covariance of these coefficients with another fit's to the same table."""
        mass = self._residuals[:, target] * other._residuals[:, target]
        mass *= self.weights * other.weights * self.counts
        sums = _native.weighted_moments(self.table[:, self.n_targets :], mass, None)
        places = np.r_[0, 1 + self.n_targets : len(self.sums)]
        return self.sensitivity[:, places] @ sums @ other.sensitivity[:, places].T

    def significance(self) -> Array:
        """Each coefficient's size, in standard errors, for a fit without weights."""
        sandwich = _native.squared_products(
            self.table, self.counts, self.sensitivity, self.residual_maps
        )
        # The sandwich alone would trust a rare level, whose few residuals are fitted away.
        noise = self._squares(self.residual_maps) / self.sums[0, 0]
        classical = np.outer(self._squares(self.sensitivity), noise)
        return z_scores(np.abs(self.coef), np.maximum(sandwich, classical))

    def _squares(self, maps: Array) -> Array:
        """The weighted sum of the squares of each linear map of u."""
        return np.maximum((maps @ self.sums * maps).sum(axis=1), 0)


@dataclass(frozen=True)
class Change:
    """How one target's coefficients move from one fit to another."""

    before: Array
    difference: Array
    covariance: Array  # of the difference
    strength: Array  # the size of each coefficient before, in standard errors

    @classmethod
    def between(cls, first: Fit, second: Fit, target: int, *, rescaled: bool) -> "Change":
        """With `rescaled`, a change of all the coefficients in proportion does not count.

        A label has no scale: less noise raises every coefficient alike.
        """
        before, after = first.coef[:, target], second.coef[:, target]
        direction = first.column_covariance @ before
        direction /= before @ direction + 1e-12
        scale = max(direction @ after, 1e-3) if rescaled else 1.0
        own, cross = first.covariance(first, target), second.covariance(first, target) / scale
        covariance = second.covariance(second, target) / scale**2 + own - cross - cross.T
        if rescaled:
            rescaling = np.eye(len(before)) - np.outer(before, direction)
            covariance = rescaling @ covariance @ rescaling.T
        strength = z_scores(np.abs(before), own.diagonal())
        return cls(before, after / scale - before, covariance, strength)

    @cached_property
    def share_left(self) -> Array:
        return 1 + self.difference / np.where(self.before == 0, np.inf, self.before)

    @cached_property
    def shrinkage(self) -> Array:
        """Each coefficient's move towards 0, in standard errors."""
        return -np.sign(self.before) * z_scores(self.difference, self.covariance.diagonal())

    def gains_of_others(self, shrunk: Array, column_covariance: Array) -> Array:
        """For each flagged column, the others' move to take its place, in standard errors."""
        rest = ~shrunk
        links = column_covariance[np.ix_(rest, shrunk)] * np.sign(self.before[shrunk])
        variances = (links * (self.covariance[np.ix_(rest, rest)] @ links)).sum(axis=0)
        return z_scores(self.difference[rest] @ links, variances)
