"""The standardised targets and columns that the searches for unstable columns work on."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stablefit._backend import _native
from stablefit._data.columns import unnamed
from stablefit._data.features import AffineMap, standardise
from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._solvers.evidence import limits
from stablefit._solvers.linear import standardised_copy
from stablefit._utils.types import Array

# EM from one start, with the arguments and results of `_native.fit_mixture`.
FitMixture = Callable[
    [Array, Array | None, float, Array, int, Array, int, float], tuple[Array, float]
]


@dataclass(frozen=True)
class StandardisedRows:
    rows: Rows  # (targets, columns): float64 and column-major
    n_targets: int
    count: float  # the sample size that tests assume, which weights can make differ from the rows'
    n_values: Array  # of each target and column, exact for those with few
    fit_mixture: FitMixture | None = None  # in place of the kernel
    labels: bool = False  # whether the targets are indicators of classes

    @property
    def first(self) -> int:
        """The place of the first column in u."""
        return 1 + self.n_targets

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.rows.width - self.n_targets

    @property
    def column_values(self) -> Array:
        return self.n_values[self.n_targets :]

    @property
    def target_varies(self) -> bool:
        return bool(self.n_values[: self.n_targets].max() > 1)

    @property
    def testable(self) -> bool:
        return self.target_varies and has_enough_rows(self.count, self.rows.width)

    @cached_property
    def moments(self) -> Array:
        return self.rows.moments()

    @cached_property
    def given_targets(self) -> Array:
        """Column k is the residual of place k of u on the targets, as a linear map of u."""
        return residual_maps(self.moments, self.first)

    @cached_property
    def noise_covariance(self) -> Array:
        """The covariance of the columns, given the targets."""
        maps = self.given_targets[:, self.first :]
        return maps.T @ self.moments @ maps

    @cached_property
    def weights(self) -> Array:
        weights = self.rows.sample_weight
        return np.ones(len(self.rows.X)) if weights is None else weights

    @cached_property
    def counts(self) -> Array:
        """How many rows each row stands for."""
        return self.weights * (self.count / self.rows.total)

    @cached_property
    def target_curves(self) -> Array:
        """Three bounded nonlinear terms of one target, less their regression on it."""
        target, bounded = self.rows.X[:, 0], np.tanh(self.rows.X[:, 0])
        square = bounded * bounded
        terms = Rows(
            np.array([target, bounded, square, square * bounded]).T, self.rows.sample_weight
        )
        return _native.combine_columns(terms.X, residual_maps(terms.moments(), 2)[:, 2:])

    @cached_property
    def target_ranks(self) -> Array:
        """One target's mid-ranks, from −1 to 1, and their centred squares."""
        index = np.unique(self.rows.X[:, 0], return_inverse=True)[1]
        mass = np.bincount(index, self.rows.sample_weight)
        ranks = ((2 * np.cumsum(mass) - mass) / mass.sum() - 1)[index]
        return np.array([ranks, ranks**2 - 1 / 3]).T

    def basis(self, places: Iterable[int]) -> Array:
        """The matrix whose columns pick these entries of u."""
        return np.eye(1 + self.rows.width)[:, list(places)]

    def thinned(self) -> Self:
        """These rows, or a sample of them if they are very many."""
        if len(self.rows.X) <= 2 * SAMPLE_ROWS:
            return self
        return replace(self, rows=self.rows.sample(), count=min(self.count, SAMPLE_ROWS))

    def discounted(self) -> Self:
        """With a sample size that large whole weights cannot inflate.

        Whole weights count rows, but a test of a distribution's shape learns nothing from copies of
        a row. It would take their sampling noise for a clear departure.
        """
        most = limits.MOST_COPIES * self.rows.effective_count()
        return self if self.count <= most else replace(self, count=most)

    def without_placeholder(self, column: int) -> "StandardisedRows":
        """Without the rows in which a column of u has one value far more often than any other.

        Such a value stands for a missing one, whether it is a mean, a zero or a code. Its rows
        would look like an environment in which the column has no link to the target.
        """
        X, values = self.rows.X, self.rows.X[:, column - 1]
        distinct, counts = np.unique(values[self.weights > 0], return_counts=True)
        common = distinct[counts.argmax()]
        is_mean = abs(common) < 1e-6  # which is what `missing="fill"` puts there
        if not is_mean and counts.max() <= limits.PLACEHOLDER_RATIO * np.partition(counts, -2)[-2]:
            return self
        rest = Rows(X, (values != common) * self.weights)
        share = 1 - rest.total / self.rows.total
        if share * (1 + common**2) < limits.PLACEHOLDER_SHARE:
            return self
        # Standardise again. Sums around one of the remaining rows do not cancel.
        origin = np.array(X[rest.sample_weight.argmax()])
        rough = AffineMap(origin, np.ones_like(origin), np.zeros_like(origin))
        scaler = rough.standardised(*standardise(rest.moments(rough), unnamed(len(origin)))[:2])
        table = np.empty(X.shape, order="F")
        _native.map_columns(X, scaler.shift, scaler.scale, scaler.offset, table)
        return replace(self, rows=replace(rest, X=table), count=self.count * (1 - share))

    def split(self, X: Array, whole: Array, odds: Array) -> Array:
        """The group moments of a mixture.

        X holds these rows or linear combinations of their columns, and `whole` is its moments.
        `odds` has a quadratic form for each component but the last: its log-odds against the last.
        """
        leading = _native.mixture_pass(X, self.rows.sample_weight, odds)[0] / self.rows.total
        return np.concatenate((leading, [whole - leading.sum(axis=0)]))


def has_enough_rows(count: float, n_terms: int) -> bool:
    return count >= limits.ROWS_PER_TERM * n_terms


def residual_maps(moments: Array, lead: int) -> Array:
    """Column k is the residual of variable k on the first `lead`, as a linear map of them all."""
    maps = np.eye(len(moments))
    maps[:lead] -= np.linalg.lstsq(moments[:lead, :lead], moments[:lead], 1e-10)[0]
    return maps


def prepare(rows: Rows, targets: Array, names: Sequence[str], count: float) -> StandardisedRows:
    """Standardise (targets, columns). Boolean targets are taken as indicators of classes.

    One grossly wrong value can outweigh a whole environment, so such rows get no weight.
    """

    def standardised(rows: Rows) -> StandardisedRows:
        table, _, n_values = standardised_copy(rows, targets, names)
        labels = targets.dtype == bool
        return StandardisedRows(table, targets.shape[1], count, n_values, labels=labels)

    data = standardised(rows)
    wrong = _extreme_values(data)
    if not data.labels:
        wrong |= _extreme_residuals(data)
    if wrong.any():
        weights = data.weights * ~wrong
        del data  # so that there is only one copy at a time
        data = standardised(Rows(rows.X, weights))
    return data


def _extreme_values(data: StandardisedRows) -> Array:
    """Flags for the outliers of each column in which they have more variance than the rest."""
    flags, shares = np.zeros(len(data.rows.X), bool), data.weights / data.rows.total
    # A value z deviations out has itself added z² / n to the variance.
    limit = limits.OUTLIER / math.sqrt(1 + limits.OUTLIER**2 / len(flags))
    for j in np.flatnonzero(data.column_values >= limits.LEAST_VALUES):
        values = data.rows.X[:, data.n_targets + j]
        outliers = np.abs(values) > limit
        if shares[outliers] @ np.square(values[outliers]) > 1 / 2:
            flags |= outliers
    return flags


def _extreme_residuals(data: StandardisedRows) -> Array:
    """Flags for the rows whose least-squares residual is an outlier."""
    moments, columns = data.moments, slice(data.first, None)
    residual = np.eye(len(moments))[1]
    gram = moments[columns, columns] + 1e-8 * np.eye(data.width)
    residual[columns] = -np.linalg.solve(gram, moments[columns, 1])
    limit = limits.OUTLIER * math.sqrt(max(residual @ moments @ residual, 1e-9))
    return np.abs(_native.combine_columns(data.rows.X, residual[:, None])[:, 0]) > limit
