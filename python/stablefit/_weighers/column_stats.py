"""The columns before weighting, and the report that compares them with after."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from stablefit._data.disk import walk
from stablefit._data.features import rough_maps, standardise
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Array
from stablefit._weighers.report import Report

# Parting features this alike would spend the whole ESS on shrinking their variance.
_NOT_SEPARABLE = 0.9999


class ColumnStats:
    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows, self.schema, self.sample = rows, schema, rows.sample()
        # Rank 0's, since the knots' levels come from a cosine that processors round differently.
        self.rough, self.ranks = rows.comm.share(rough_maps(self.sample))
        self.rough_mean, factor, self.correlation = standardise(
            rows.moments(self.rough), schema.names
        )
        self.standard = self.rough.standardised(self.rough_mean, factor)
        self.varies = factor > 0

    @property
    def means(self) -> Array:
        return self.rough.shift + self.rough_mean / self.rough.scale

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

    def _shares_at_bounds(self, solution: Solution) -> list[float]:
        function, sums = solution.function, np.zeros(2)
        low, high = function.finish(np.array([function.low, min(function.high, 1e300)]))
        for weights, base in walk(solution.weights, self.rows.sample_weight) if low < high else ():
            held = weights <= low * (1 + 1e-6), weights >= high * (1 - 1e-6)
            sums += [np.count_nonzero(at) if base is None else base @ at for at in held]
        return (self.rows.comm.sum(sums) / self.rows.total).tolist()

    def report(self, title: str, solution: Solution, fourier: Any = None) -> Report:
        rows, names, sources = self.rows, self.schema.names, self.schema.sources
        ends = [(part.min(), part.max()) for (part,) in walk(solution.weights)]
        low, high = np.concatenate([rank for rank in rows.comm.gather(ends) if rank]).T
        first_level = np.diff(sources, prepend=-1) > 0
        categorical = np.bincount(sources)[sources] > 1
        mean, _, after = standardise(rows.weighted(solution.weights).moments(self.rough), names)
        at_min, at_max = self._shares_at_bounds(solution)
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
            share_at_min=at_min,
            share_at_max=at_max,
            _title=title,
            _fourier=fourier,
            _targeted=self._targeted,
            _basis=np.flatnonzero(self.varies & ~(first_level & categorical)),
        )
