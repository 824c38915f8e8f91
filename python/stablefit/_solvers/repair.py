"""Tell which column of a batch has broken away from the others, under a normal model of them all.

With precision matrix P, the residual of column j on the others is (Pz)ⱼ / Pⱼⱼ, and its variance is
1 / Pⱼⱼ. A row's squared Mahalanobis distance without column j is zᵀPz less (Pz)ⱼ² / Pⱼⱼ. So one
matrix of the batch's moments gives both figures for every column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._solvers.linear import standardised_copy
from stablefit._utils.types import Array
from stablefit._utils.validation import members

_RIDGE = 1e-9  # so that a column which the others give exactly has a residual to compare with


class Departures(NamedTuple):
    """For each column, with 1 for a batch that is like the training rows."""

    growth: Array  # of its root-mean-square residual on the others
    others_distance: Array  # the others' mean squared Mahalanobis distance, for each of them


@dataclass(frozen=True)
class ColumnModel:
    """The means, standard deviations and correlations of the columns that vary."""

    columns: Array  # their positions in the table
    means: Array
    deviations: Array
    correlations: Array
    n_values: Array  # how many distinct values each has, which is exact for those with few
    n_rows: int

    @classmethod
    def of(cls, rows: Rows, columns: Array, names: Sequence[str]) -> "ColumnModel | None":
        """`rows` has those `columns` of a table with these `names`. None unless two vary."""
        no_targets = np.empty((rows.count, 0))
        table, scaler, n_values = standardised_copy(rows, no_targets, [names[j] for j in columns])
        if (varies := scaler.scale > 0).sum() < 2:
            return None
        deviations = 1 / scaler.scale[varies]
        means = scaler.shift[varies] - scaler.offset[varies] * deviations
        correlations = table.moments()[1:, 1:][np.ix_(varies, varies)]
        return cls(columns[varies], means, deviations, correlations, n_values[varies], rows.count)

    @cached_property
    def _precision(self) -> Array:
        return np.linalg.inv(self.correlations + _RIDGE * np.eye(len(self.means)))

    @property
    def r_squared(self) -> Array:
        """Of each column's regression on the others."""
        return np.clip(1 - 1 / self._precision.diagonal(), 0, 1)

    def departures(self, X: Array) -> Departures:
        """Of a batch with no missing value."""
        scaler = AffineMap(self.means, 1 / self.deviations, np.zeros_like(self.means))
        products = self._precision @ Rows(X.astype(np.float64, copy=False)).moments(scaler)[1:, 1:]
        squares = np.maximum((products * self._precision).sum(axis=1), 0)
        squares /= self._precision.diagonal()
        distances = np.maximum(np.trace(products) - squares, 0) / max(len(self.means) - 1, 1)
        return Departures(np.sqrt(squares), distances)

    def predict(self, X: Array, position: int) -> Array:
        """One of `columns`, regressed on the others that are not missing in the row."""
        column = int(np.searchsorted(self.columns, position))
        z = (X - self.means) / self.deviations
        z[:, column] = np.nan
        present, fitted = ~np.isnan(z), np.empty(len(X))
        patterns, codes = present[:1], np.zeros(len(X), np.intp)
        if (present != patterns).any():
            patterns, codes = np.unique(present, axis=0, return_inverse=True)
        for used, at in zip(patterns, members(codes.ravel()), strict=True):
            gram = self.correlations[np.ix_(used, used)] + _RIDGE * np.eye(used.sum())
            fitted[at] = z[np.ix_(at, used)] @ np.linalg.solve(
                gram, self.correlations[used, column]
            )
        return self.means[column] + self.deviations[column] * fitted
