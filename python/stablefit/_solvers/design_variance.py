"""From the rows' influences to a standard error and an interval, under a sampling design.

A unit is a cluster, or without clusters a row. The variance is the sum over the strata of G times
the sample variance of their G units' influences. With few units that is both too small and noisy.
So the interval divides each unit's residual by 1 less its leverage, as a jackknife would, and takes
Student's t, with Satterthwaite's degrees of freedom.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri, stdtrit

from stablefit._data.rows import Rows
from stablefit._solvers.influence import Influence, Regression
from stablefit._solvers.study import Study
from stablefit._utils.types import Array

_MOST_LEVERAGE = 0.9
_SLIGHT_LEVERAGE = 0.002
_SLIGHTLY_WIDER = 1.05  # for independent rows, an interval within this of the normal one is that

# The regression of one mean, or those of two, of which the second is subtracted.
Contrast = Sequence[Regression]


class Totals(NamedTuple):
    """Sums for each distinct pair of a stratum and a cluster, in sorted order."""

    strata: Array
    clusters: Array
    sums: Array

    @classmethod
    def of(cls, strata: Array, clusters: Array, values: Array) -> "Totals":
        labels, within = np.unique(clusters, return_inverse=True)
        pairs = np.unique(strata, return_inverse=True)[1] * len(labels) + within
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
        rows = np.arange(len(codes))
        members = csr_array((np.ones(len(codes)), (codes, rows)), (len(first), len(rows)))
        return cls(strata[first], clusters[first], members @ values)

    @classmethod
    def by_stratum(cls, strata: Array, values: Array) -> "Totals":
        return cls.of(strata, np.zeros(len(strata)), values)

    @classmethod
    def merged(cls, shards: Iterable[list["Totals"]]) -> "Totals":
        blocks = (totals for shard in shards for totals in shard)
        return cls.of(*map(np.concatenate, zip(*blocks, strict=True)))


@dataclass(frozen=True)
class Uncertainty:
    """Of one contrast. The first three have a value for each outcome, in its own units."""

    std_errors: Array
    jackknife_errors: Array
    degrees_of_freedom: Array
    is_simple: bool  # whether the rows are independent, and in one stratum
    n_units: int
    effective_units: Array  # (Σw)² / Σw², for each mean of the contrast
    lone_strata: list[object]  # those with one unit
    clusters_cross_strata: bool

    def half_widths(self, confidence: float) -> Array:
        level = (1 + confidence) / 2
        normal = ndtri(level) * self.std_errors
        errors = np.maximum(self.std_errors, self.jackknife_errors)
        cautious = stdtrit(self.degrees_of_freedom, level) * errors
        return np.where(self.is_simple & (cautious < _SLIGHTLY_WIDER * normal), normal, cautious)


def uncertainty(study: Study, contrast: Contrast) -> Uncertainty:
    crosses = False
    if study.clusters is None:
        strata = Totals.merged(study.rows.collect(_powers_of_rows, study, contrast))
    else:
        clusters = Totals.merged(study.rows.collect(_cluster_influences, study, contrast))
        influences = [_unstacked(own) for own in np.hsplit(clusters.sums, len(contrast))]
        influences = _with_cluster_leverage(study, contrast, clusters, influences)
        strata = Totals.by_stratum(clusters.strata, _powers(influences))
        crosses = len(np.unique(clusters.clusters)) < len(clusters.clusters)

    counts, squared_shares, powers = np.hsplit(strata.sums, [1, 1 + len(contrast)])
    first, second, *corrected = np.hsplit(powers, 6)
    # A stratum with one unit is measured from the mean of all, which is 0.
    is_lone = counts == 1
    factors = counts / np.where(is_lone, 1, counts - 1)
    squares = second - ~is_lone * first**2 / counts
    corrected_squares, fourth_powers = _central_sums(corrected, ~is_lone * corrected[0] / counts)

    # For normal influences, the mean of a fourth power is 3 times the squared variance.
    variance = (factors * corrected_squares).sum(axis=0)
    noise = np.maximum((factors**2 * fourth_powers).sum(axis=0), np.finfo(float).tiny)
    n_units = int(counts.sum())
    return Uncertainty(
        std_errors=study.scale * np.sqrt((factors * squares.clip(0)).sum(axis=0)),
        jackknife_errors=study.scale * np.sqrt((corrected_squares / factors).sum(axis=0)),
        degrees_of_freedom=(3 * variance**2 / noise - 2).clip(1, max(n_units - len(counts), 1)),
        is_simple=study.clusters is None and study.strata is None,
        n_units=n_units,
        effective_units=1 / squared_shares.sum(axis=0),
        lone_strata=strata.strata[is_lone[:, 0]].tolist(),
        clusters_cross_strata=crosses,
    )


def _central_sums(powers: list[Array], mean: Array) -> tuple[Array, Array]:
    """Σ (x − mean)² and Σ (x − mean)⁴, from Σ x to Σ x⁴. `mean` is that of x, or 0."""
    first, second, third, fourth = powers
    central_fourth = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**3 * first
    return (second - mean * first).clip(0), central_fourth.clip(0)


def _powers(influences: Sequence[Influence]) -> Array:
    """For each unit: 1, its squared share of each mean, two powers of its influence, and four of
    its influence as corrected for its leverage."""
    plain = corrected = np.zeros(())
    for sign, own in zip((1, -1), influences, strict=False):
        inflation = 1 / (1 - np.minimum(own.leverage, _MOST_LEVERAGE))
        plain = plain + sign * (own.by_residual + own.by_target)
        corrected = corrected + sign * (inflation[:, None] * own.by_residual + own.by_target)
    shares, squared = [own.share_of_mean**2 for own in influences], corrected**2
    return np.column_stack(
        [
            *(np.ones(len(plain)), *shares),
            *(plain, plain**2),
            *(corrected, squared, squared * corrected, squared**2),
        ]
    )


def _powers_of_rows(shard: Rows, study: Study, contrast: Contrast) -> list[Totals]:
    return [
        Totals.by_stratum(block.strata, _powers([each.influence(block) for each in contrast]))
        for block in study.blocks()
    ]


def _cluster_influences(shard: Rows, study: Study, contrast: Contrast) -> list[Totals]:
    found = []
    for block in study.blocks():
        columns = [values for each in contrast for values in each.influence(block)]
        found.append(Totals.of(block.strata, block.clusters, np.column_stack(columns)))
    return found


def _unstacked(columns: Array) -> Influence:
    by_residual, by_target = np.hsplit(columns[:, :-3], 2)
    return Influence(by_residual, by_target, *columns[:, -3:].T)


def _with_cluster_leverage(
    study: Study, contrast: Contrast, clusters: Totals, influences: list[Influence]
) -> list[Influence]:
    """A cluster's leverage is that of one row at its mean, with all its weight.

    The sum of its rows' leverages is larger. That serves where it is slight, so only a few
    clusters' means are needed, however many there are.
    """
    matters = np.max([own.leverage for own in influences], axis=0) > _SLIGHT_LEVERAGE
    if not matters.any():
        return influences
    labels = clusters.clusters[matters]
    chosen = np.isin(clusters.clusters, labels)
    pulls = Totals.merged(study.rows.collect(_cluster_pulls, study, contrast, labels)).sums
    by_mean = np.hsplit(pulls, [contrast[0].whitening.shape[1]])
    corrected = []
    for own, pull in zip(influences, by_mean, strict=False):
        leverage, share = own.leverage.copy(), own.share_of_regression[chosen]
        leverage[chosen] = share + np.square(pull).sum(axis=1) / np.where(share > 0, share, 1)
        corrected.append(own._replace(leverage=leverage))
    return corrected


def _cluster_pulls(shard: Rows, study: Study, contrast: Contrast, labels: Array) -> list[Totals]:
    found = []
    for block in study.blocks():
        own = block.only(np.isin(block.clusters, labels))
        pulls = np.hstack([each.pull(own) for each in contrast])
        found.append(Totals.of(own.strata, own.clusters, pulls))
    return found
