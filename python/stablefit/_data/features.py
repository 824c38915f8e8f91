"""Feature maps: the functions of a row that are to be made uncorrelated.

A map is a few small arrays. The kernels read its fields by name and apply it tile by tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._utils.types import Array

# Quantile levels of the knots: closer together in the tails, where a rank function bends most.
# The small offset settles exact ties the same way whatever the rounding of the weights.
_EVEN = np.linspace(0, 1, _native.KNOTS)
_LEVELS = 0.8 * (1 - np.cos(np.pi * _EVEN)) / 2 + 0.2 * _EVEN + 1e-10
_FENCE = 10  # interquartile ranges
_RULED = 0.6  # the share of a column's deviation that is left without its outliers


@dataclass(frozen=True)
class AffineMap:
    """(x − shift) · scale + offset. The shift is a value of the column, so it is exact."""

    shift: Array
    scale: Array
    offset: Array

    def standardised(self, mean: Array, factor: Array) -> "AffineMap":
        return AffineMap(self.shift, self.scale * factor, (self.offset - mean) * factor)


@dataclass(frozen=True)
class RankMap:
    """For each column, a piecewise linear function through (knots, values), flat outside them."""

    knots: Array
    values: Array

    def standardised(self, mean: Array, factor: Array) -> "RankMap":
        return RankMap(self.knots, (self.values - mean[:, None]) * factor[:, None])


@dataclass(frozen=True)
class FourierMap:
    """k features for each column of `inner`: amplitude · cos(frequency · x + phase) + offset."""

    inner: AffineMap
    waves: Array  # (p, k, 4): frequency, phase, amplitude, offset

    @property
    def count(self) -> int:
        return self.waves.shape[1]

    @classmethod
    def draw(cls, inner: AffineMap, count: int, rng: np.random.RandomState) -> "FourierMap":
        shape = len(inner.shift), count
        frequency, phase = rng.standard_normal(shape), rng.uniform(0, 2 * np.pi, shape)
        mean = np.cos(phase) * np.exp(-(frequency**2) / 2)  # for a standard normal column
        return cls(inner, np.stack([frequency, phase, np.ones(shape), -mean], axis=-1))

    def standardised(self, mean: Array, factor: Array) -> "FourierMap":
        waves = self.waves.reshape(-1, 4).copy()
        waves[:, 3] -= mean
        waves[:, 2:] *= factor[:, None]
        return FourierMap(self.inner, waves.reshape(self.waves.shape))


FeatureMap = AffineMap | RankMap | FourierMap


@dataclass(frozen=True)
class Squares:
    """Another map's features, squared, and at most 10⁸."""

    squares_of: FeatureMap

    @property
    def count(self) -> int:
        return getattr(self.squares_of, "count", 1)


def rough_maps(sample: Rows) -> tuple[AffineMap, RankMap]:
    """Maps of the columns and of their mid-ranks, near enough to standard for exact moments."""
    knots, ranks = np.stack([_knots(*column) for column in sample.distributions()], axis=1)
    columns, middle = np.arange(len(knots)), np.abs(ranks - 0.5 - 1e-10).argmin(axis=1)
    reach = knots[:, -1] / 2 - knots[:, 0] / 2
    scale = 1 / np.where(reach > 1e6 * float(np.finfo(sample.X.dtype).tiny), reach, 1)
    return (
        AffineMap(knots[columns, middle], scale, np.zeros(len(knots))),
        RankMap(knots, ranks - ranks[columns, middle, None]),
    )


def past_outliers(standard: AffineMap, sample: Rows) -> AffineMap:
    """`standard`, but a column whose spread is ruled by a few far values is standardised without
    them. The fences come from its distinct values, so that ties cannot close them."""
    shift, scale, offset = standard.shift.copy(), standard.scale.copy(), standard.offset.copy()
    for j, (values, mass) in enumerate(sample.distributions()):
        low, high = (float(values[(len(values) - 1) * quarter // 4]) for quarter in (1, 3))
        z = (values - np.float64(low)) / ((high - low) or 1)
        usual = np.abs(z - 0.5) < _FENCE
        if high > low and mass[usual].sum() > 0.9 * mass.sum():
            mean = np.average(z[usual], weights=mass[usual])
            deviation = np.sqrt(np.average((z[usual] - mean) ** 2, weights=mass[usual]))
            if 0 < deviation * (high - low) * scale[j] < _RULED:
                shift[j], scale[j], offset[j] = low, 1 / deviation / (high - low), -mean / deviation
    return AffineMap(shift, scale, offset)


def halves_map(sample: Rows) -> RankMap:
    """1 in the upper half of each column and 0 in the lower, as nearly as its ties allow."""
    knots = np.empty((sample.X.shape[1], _native.KNOTS))
    for row, (values, mass) in zip(knots, sample.distributions(), strict=True):
        below = np.cumsum(mass)[: max(len(mass) - 1, 1)] / mass.sum()
        last = np.abs(below - 0.5 + 1e-10).argmin()
        row[0], row[1:] = values[last], values[min(last + 1, len(values) - 1)]
    return RankMap(knots, (knots > knots[:, :1]).astype(np.float64))


def _knots(values: Array, mass: Array) -> Array:
    """KNOTS values of the column, above their mid-ranks. All its values, if it has so few."""
    upper = np.cumsum(mass)
    ranks = (upper - mass / 2) / upper[-1]
    if len(values) <= _native.KNOTS:
        chosen = np.minimum(np.arange(_native.KNOTS), len(values) - 1)
    else:
        chosen = np.searchsorted((ranks[1:] + ranks[:-1]) / 2, _LEVELS)
    return np.array([values[chosen], ranks[chosen]])


def mean_weights(linear: AffineMap, ranks: RankMap, mean: Array) -> Array:
    """How firmly to hold each column's mean: 1, or for a two-valued column its odds.

    Erasing a rare level removes all its correlations and hardly moves its standardised mean. The
    odds make the penalty that of the level's *relative* change. `mean` is that of `linear`.
    """
    two_valued = np.count_nonzero(np.diff(ranks.values), axis=1) == 1
    low, high = ((ranks.knots[:, end] - linear.shift) * linear.scale for end in (0, -1))
    return np.where(two_valued, odds((mean - low) / np.where(two_valued, high - low, 1)), 1)


def odds(share: Array) -> Array:
    """Of the commoner side, and at most 10,000."""
    share = share.clip(1e-4, 1 - 1e-4)
    return np.maximum(share / (1 - share), (1 - share) / share)


def standardise(moments: Array, names: Sequence[str]) -> tuple[Array, Array, Array]:
    """From the mean of uuᵀ, the features' mean, 1 / standard deviation, and correlations.

    A constant feature gets a factor of 0, and no correlation with any other.
    """
    overflowed = ~np.isfinite(moments.diagonal()[1:])
    if overflowed.any():
        raise ValueError(
            f"Column {names[int(overflowed.argmax())]!r} spans too many orders of magnitude for "
            "its precision. Remove its outliers, or pass float64."
        )
    mean = moments[0, 1:]
    cov = moments[1:, 1:] - np.outer(mean, mean)
    varies = cov.diagonal() > 1e-12 * moments.diagonal()[1:]
    factor = varies / np.sqrt(np.where(varies, cov.diagonal(), 1))
    correlation = np.clip(cov * factor * factor[:, None], -1, 1)
    np.fill_diagonal(correlation, 1)
    return mean, factor, correlation
