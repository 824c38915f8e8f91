"""The standardised targets and columns that the searches for unstable columns work on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from stablefit._backend import _native
from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._solvers.hrm.gates import Gates
from stablefit._solvers.linear import standardised_copy
from stablefit._utils.types import Array

# EM from one start, with the arguments and results of `_native.fit_mixture`.
FitMixture = Callable[
    [Array, Array | None, float, Array, int, Array, int, float], tuple[Array, float]
]

ROWS_PER_COLUMN = 5  # with fewer, nothing is tested
_OUTLIER = 10  # in root-mean-square residuals of least squares


@dataclass(frozen=True)
class StandardisedRows:
    rows: Rows  # (targets, columns): float64 and column-major
    n_targets: int
    count: float  # the sample size that tests assume, which weights can make differ from the rows'
    fit_mixture: FitMixture | None = None  # in place of the kernel
    labels: bool = False  # whether the targets are indicators of classes

    @cached_property
    def moments(self) -> Array:
        return self.rows.moments()

    @cached_property
    def sample(self) -> Rows:
        return self.rows.sample()

    @cached_property
    def design(self) -> Array:
        """(1, targets) for each row."""
        return _native.combine_columns(self.rows.X, self.basis(range(1 + self.n_targets)))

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
        if len(self.rows.X) <= SAMPLE_ROWS:
            return self
        return replace(self, rows=self.sample, count=min(self.count, SAMPLE_ROWS))

    def split(self, X: Array, whole: Array, odds: Array) -> Array:
        """The group moments of a mixture.

        X holds these rows or linear combinations of their columns, and `whole` is its moments.
        `odds` has a quadratic form for each component but the last: its log-odds against the last.
        """
        leading = _native.mixture_pass(X, self.rows.sample_weight, odds)[0] / self.rows.total
        return np.concatenate((leading, [whole - leading.sum(axis=0)]))


def residual_maps(moments: Array, lead: int) -> Array:
    """Column k is the residual of variable k on the first `lead`, as a linear map of them all."""
    maps = np.eye(len(moments))
    maps[:lead] -= np.linalg.lstsq(moments[:lead, :lead], moments[:lead], 1e-10)[0]
    return maps


def prepare(
    rows: Rows, targets: Array, names: Sequence[str], count: float
) -> tuple[StandardisedRows, Array]:
    """Standardise (targets, columns), and count the distinct values of each.

    Boolean targets are taken as indicators of classes. In regression, one grossly wrong value can
    outweigh a whole environment, so rows with such residuals get no weight.
    """
    standardised, _, n_values = standardised_copy(rows, targets, names)
    labels = targets.dtype == bool
    if not labels and not (inliers := _inliers(standardised)).all():
        weights = inliers * (1.0 if rows.sample_weight is None else rows.sample_weight)
        standardised, _, n_values = standardised_copy(Rows(rows.X, weights), targets, names)
    return StandardisedRows(standardised, targets.shape[1], count, labels=labels), n_values


def _inliers(standardised: Rows) -> Array:
    """Flags for the rows whose least-squares residual is not extreme."""
    moments = standardised.moments()
    residuals = Gates(moments[None], 1).residuals(range(2, len(moments)))
    squared_residual = residuals @ residuals.T  # as a quadratic form in u
    limit = _OUTLIER**2 * max((squared_residual * moments).sum(), 1e-9)
    return _native.row_scores(standardised.X, None, squared_residual) <= limit
