"""What a fit keeps of its rows, to compare new ones with. It holds no row."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from stablefit._data.features import AffineMap, RankMap
from stablefit._data.rows import Rows
from stablefit._solvers.weight_function import WeightFunction
from stablefit._utils.types import Array
from stablefit._weighers.column_stats import ColumnStats


class Moments(NamedTuple):
    """Of some features. One that is constant or overflows has no variance and no correlation."""

    means: Array
    variances: Array
    correlation: Array

    @classmethod
    def of(cls, rows: Rows, features: AffineMap | RankMap) -> Self:
        with np.errstate(all="ignore"):
            moments = rows.moments(features)
            means, squares = moments[0, 1:], moments.diagonal()[1:]
            variances = squares - means**2
            varies = variances > 1e-6 * (squares + 1e-6)
            deviations = np.where(varies, np.sqrt(variances), np.inf)
            covariance = moments[1:, 1:] - np.outer(means, means)
            correlation = covariance / np.outer(deviations, deviations)
        return cls(
            np.nan_to_num(means),
            np.where(varies, variances, 0),
            np.nan_to_num(correlation).clip(-1, 1),
        )


@dataclass(frozen=True)
class DriftReference:
    """The fitted rows' mid-ranks. They are bounded, so a heavy tail cannot raise an alarm.

    A weigher from an older release has only Pearson's correlations, and then `features` are the
    standardised columns.
    """

    features: RankMap | AffineMap
    variances: Array
    correlation_before: Array
    correlation_after: Array

    @classmethod
    def measure(cls, stats: ColumnStats, weights: Array) -> Self:
        """`weights` are those of ``stats.sample``."""
        before = Moments.of(stats.sample, stats.ranks)
        after = Moments.of(stats.sample.weighted(weights), stats.ranks)
        return cls(
            stats.ranks,
            before.variances,
            before.correlation.astype(np.float32),
            after.correlation.astype(np.float32),
        )

    @classmethod
    def under(cls, function: WeightFunction, stats: ColumnStats) -> Self:
        return cls.measure(stats, function.weights_of(stats.sample.near(stats.rows)))

    @property
    def has_ranks(self) -> bool:
        return isinstance(self.features, RankMap)

    def commonest_shares(self) -> Array:
        """For each column, an upper bound on the share of the rows that have any one value.

        Mid-ranks have the variance (1 − Σ share³) / 12.
        """
        if not self.has_ranks:
            return np.ones(len(self.variances))
        return np.cbrt(1 - 12 * self.variances).clip(0.5, 1)
