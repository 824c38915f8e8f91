"""The columns before weighting, and the report that compares them with after."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from stablefit._backend import _native
from stablefit._backend.packed import one_above_another
from stablefit._data.disk import walk
from stablefit._data.features import AffineMap, FeatureMap, rough_maps, standardise
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Array
from stablefit._weighers.report import Report

# Parting features this alike would spend the whole ESS on shrinking their variance.
_NOT_SEPARABLE = 0.9999
_RARE = 1 / 3  # deviations from the mean, which a level with a share of 10% gives


class ColumnStats:
    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows, self.schema, self.sample = rows, schema, rows.sample()
        self._measure(self.sample)
        if (missed := self.varies & (self.ranks.knots[:, 0] == self.ranks.knots[:, -1])).any():
            self._measure(self._sample_with(missed))

    def _measure(self, landmarks: Rows) -> None:
        """`landmarks` are the rows that knots are taken from."""
        self.landmarks, rows = landmarks, self.rows
        # Rank 0's, since the knots' levels come from a cosine that processors round differently.
        self.rough, self.ranks = rows.comm.share(rough_maps(landmarks))
        self.rough_mean, factor, self.correlation = standardise(
            rows.moments(self.rough), self.schema.names
        )
        self.standard = self.rough.standardised(self.rough_mean, factor)
        self.varies = factor > 0

    def _sample_with(self, missed: Array) -> Rows:
        """The sample, and a row with the rare value that it lacks in each of these columns.

        If a column is c but for a rare c + v, then v = E[(x − c)²] / E[x − c].
        """
        mean = self.rough_mean[missed] / self.rough.scale[missed]
        square = mean**2 + self.standard.scale[missed] ** -2
        size = square / np.maximum(np.abs(mean), np.sqrt(square / self.rows.count))
        row: Any = np.array(self.sample.X[:1])
        row[0, missed] += np.copysign(size, mean)
        return Rows(one_above_another([self.sample.X, row]))

    @property
    def means(self) -> Array:
        return self.rough.shift + self.rough_mean / self.rough.scale

    @property
    def scaler(self) -> AffineMap:
        """`standard`, but a constant column keeps a scale, so that other rows can differ in it."""
        factor = np.where(self.varies, self.standard.scale / self.rough.scale, 1)
        return self.rough.standardised(self.rough_mean, factor)

    def before_and_after(self, solution: Solution) -> list[tuple[float, Array, Array]]:
        """After `report`: the effective rows, and the means and variances under `scaler`."""
        rows, ratio = self.rows, self.scaler.scale / self.rough.scale
        sizes = [part.effective_count() for part in (rows, rows.weighted(solution.weights))]
        mean, factor = self._after
        variances = np.divide(ratio, factor, out=np.zeros_like(ratio), where=factor > 0) ** 2
        after = (mean - self.rough_mean) * ratio, variances
        return [(sizes[0], np.zeros_like(ratio), self.varies * 1.0), (sizes[1], *after)]

    def outside_rare_levels(self, features: FeatureMap) -> Array | None:
        """If a column nearly always has its least or its greatest value: its standardised features
        there, with 0 for the other columns. None if there is no such column."""
        median, knots = self.rough.shift, self.ranks.knots
        at_end = (median == knots[:, 0]) | (median == knots[:, -1])
        values = _native.features(median[None].astype(np.float64), features)[0]
        values *= at_end.repeat(len(values) // len(median)) & (np.abs(values) < _RARE)
        return values if values.any() else None

    def target(self, pairs: Array, likeness: Array | None = None) -> Array:
        """Note the pairs to part, and return their weights without those that cannot be."""
        self._targeted = (pairs > 0) & self.varies & self.varies[:, None]
        sizes = np.abs(self.correlation if likeness is None else likeness)
        self._alike = self._targeted & (sizes > _NOT_SEPARABLE)
        return pairs * (self._targeted & ~self._alike)

    def merged(self, groups: Array) -> Array:
        """The groups, with those that hold a pair that cannot be parted made one."""
        return connected_components(self._alike | (groups == groups[:, None]))[1]

    def report_all_pairs(self, title: str, solution: Solution) -> Report:
        self.target((self.schema.sources != self.schema.sources[:, None]).astype(np.float64))
        return self.report(title, solution)

    def report(self, title: str, solution: Solution, fourier: Any = None) -> Report:
        rows, names, sources = self.rows, self.schema.names, self.schema.sources
        shards = rows.comm.each(_extremes, solution, rows.sample_weight)
        low, high, at_min, at_max = np.transpose([block for shard in shards for block in shard])
        first_level = np.diff(sources, prepend=-1) > 0
        categorical = np.bincount(sources)[sources] > 1
        moments = rows.weighted(solution.weights).moments(self.rough)
        mean, factor, after = standardise(moments, names)
        self._after = mean, factor
        return Report(
            n_rows=rows.count,
            ess=solution.ess,
            min_weight=float(low.min()),
            max_weight=float(high.max()),
            converged=solution.converged,
            n_iter=solution.n_iter,
            names=names,
            deviations=self.varies / np.where(self.varies, self.standard.scale, 1),
            correlation_before=self.correlation,
            correlation_after=after,
            not_separable=[(names[j], names[k]) for j, k in np.argwhere(np.triu(self._alike))],
            constant=[names[j] for j in np.flatnonzero(~self.varies)],
            mean_before=self.means,
            mean_after=self.rough.shift + mean / self.rough.scale,
            share_at_min=float(at_min.sum() / rows.total),
            share_at_max=float(at_max.sum() / rows.total),
            _title=title,
            _fourier=fourier,
            _targeted=self._targeted,
            _basis=np.flatnonzero(self.varies & ~(first_level & categorical)),
        )


def _extremes(solution: Solution, sample_weight: Any) -> list[list[float]]:
    """For each block: its least and greatest weight, and the mass that is held at each bound."""
    function, found = solution.function, []
    low, high = function.finish(np.array([function.low, min(function.high, 1e300)]))
    for weights, base in walk(solution.weights, sample_weight):
        held = weights <= low * (1 + 1e-6), weights >= high * (1 - 1e-6)
        masses = [np.count_nonzero(at) if base is None else base @ at for at in held]
        found.append([weights.min(), weights.max(), *(masses if low < high else [0, 0])])
    return found
