"""Measures what a solution did to the training rows, and makes the `Report` of it."""

from typing import NamedTuple

import numpy as np

from stablefit._backend import _native
from stablefit._data.disk import row_blocks
from stablefit._data.features import standardise
from stablefit._data.rows import Rows
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Array
from stablefit._weighers.column_stats import ColumnStats, Pairs
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.report import Report


class AfterWeighting(NamedTuple):
    """The columns under the new weights, in the units of `ColumnStats.rough`."""

    mean: Array
    inverse_deviation: Array
    correlation: Array

    @classmethod
    def of(cls, stats: ColumnStats, solution: Solution) -> "AfterWeighting":
        moments = stats.rows.weighted(solution.weights).moments(stats.rough)
        return cls(*standardise(moments, stats.schema.names))


def make_report(
    title: str,
    stats: ColumnStats,
    pairs: Pairs,
    solution: Solution,
    *,
    after: AfterWeighting | None = None,
    fourier: tuple[float, float] | None = None,
    reference: DriftReference | None = None,
) -> Report:
    """`after` saves a pass if the caller has it. `fourier` is the mean size of the Fourier
    features' correlations, before and after. A weigher gives a `reference` for `drift`."""
    rows, names, sources = stats.rows, stats.schema.names, stats.schema.sources
    shards = rows.collect(_extremes, solution)
    low, high, at_min, at_max = np.transpose([block for shard in shards for block in shard])
    after = after or AfterWeighting.of(stats, solution)
    is_first_level = (np.diff(sources, prepend=-1) > 0) & (np.bincount(sources)[sources] > 1)
    return Report(
        n_rows=rows.count,
        ess=solution.ess,
        min_weight=float(low.min()),
        max_weight=float(high.max()),
        converged=solution.converged,
        n_iter=solution.n_iter,
        names=names,
        deviations=stats.varies / np.where(stats.varies, stats.standard.scale, 1),
        correlation_before=stats.correlation,
        correlation_after=after.correlation,
        not_separable=[(names[j], names[k]) for j, k in np.argwhere(np.triu(pairs.inseparable))],
        constant=[names[j] for j in np.flatnonzero(~stats.varies)],
        mean_before=stats.means,
        mean_after=stats.rough.shift + after.mean / stats.rough.scale,
        share_at_min=float(at_min.sum() / rows.total),
        share_at_max=float(at_max.sum() / rows.total),
        _title=title,
        _reference=reference,
        _fourier=fourier,
        _targeted=pairs.targeted,
        _basis=np.flatnonzero(stats.varies & ~is_first_level),
    )


def _extremes(shard: Rows, solution: Solution) -> list[list[float]]:
    """For each block: its least and greatest weight, and the mass that is held at each bound."""
    function, found = solution.function, []
    low, high = function.finish(np.array([function.low, min(function.high, 1e300)]))
    for weights, base in row_blocks(solution.weights, shard.sample_weight):
        least, greatest = _native.extremes(weights)
        held = [
            _native.mass_between(weights, base, start, end) if start <= end and low < high else 0
            for start, end in [(least, low * (1 + 1e-6)), (high * (1 - 1e-6), greatest)]
        ]
        found.append([least, greatest, *held])
    return found
