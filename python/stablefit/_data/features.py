"""Feature maps: the functions of a row that are to be made uncorrelated.

A map is a few small arrays. The CPU kernels tell the maps apart by the names of their fields, and
saved weighers store those names, so they cannot change. Every map also has `count`, the number of
features for each column, and `map_tensor`, which applies it on a GPU.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor

# Quantile levels of the knots: closer together in the tails, where a rank function curves most.
# The small offset settles exact ties the same way whatever the rounding of the weights.
_EVEN = np.linspace(0, 1, _native.KNOTS)
_LEVELS = 0.8 * (1 - np.cos(np.pi * _EVEN)) / 2 + 0.2 * _EVEN + 1e-10
_TRANSPOSED_ROWS = 2048  # at a time, which stay in the cache
_FENCE = 10  # an outlier is this many interquartile ranges or more from the quartiles' midpoint
# Outliers dominate a column if less than this share of its standard deviation is left without them.
_DOMINATED = 0.6


@dataclass(frozen=True)
class AffineMap:
    """(x − shift) · scale + offset. The shift is a value of the column, so it is exact."""

    shift: Array
    scale: Array
    offset: Array

    count: ClassVar[int] = 1

    def standardised(self, mean: Array, factor: Array) -> AffineMap:
        """The map whose features are (these features − mean) · factor."""
        return AffineMap(self.shift, self.scale * factor, (self.offset - mean) * factor)

    def map_tensor(self, x: Tensor) -> Tensor:
        shift, scale, offset = x.new_tensor(np.stack([self.shift, self.scale, self.offset]))
        return offset.addcmul(x - shift, scale)


@dataclass(frozen=True)
class RankMap:
    """For each column, a piecewise linear function through (knots, values), flat outside them."""

    knots: Array
    values: Array

    count: ClassVar[int] = 1

    def standardised(self, mean: Array, factor: Array) -> RankMap:
        return RankMap(self.knots, (self.values - mean[:, None]) * factor[:, None])

    def map_tensor(self, x: Tensor) -> Tensor:
        from stablefit._backend.cuda.fit import interpolate

        return interpolate(x.T, x.new_tensor(self.knots), x.new_tensor(self.values)).T


@dataclass(frozen=True)
class FourierMap:
    """k features for each column of `inner`: amplitude · cos(frequency · x + phase) + offset."""

    inner: AffineMap
    waves: Array  # (p, k, 4): frequency, phase, amplitude, offset

    @property
    def count(self) -> int:
        return self.waves.shape[1]

    @classmethod
    def draw(cls, inner: AffineMap, count: int, rng: np.random.RandomState) -> FourierMap:
        """With random frequencies and phases, and centred for a standard normal column."""
        shape = len(inner.shift), count
        frequency, phase = rng.standard_normal(shape), rng.uniform(0, 2 * np.pi, shape)
        mean = np.cos(phase) * np.exp(-(frequency**2) / 2)  # for a standard normal column
        return cls(inner, np.stack([frequency, phase, np.ones(shape), -mean], axis=-1))

    def standardised(self, mean: Array, factor: Array) -> FourierMap:
        parameters = self.waves.reshape(-1, 4).copy()
        parameters[:, 3] -= mean  # the offset
        parameters[:, 2:] *= factor[:, None]  # the amplitude and the offset
        return FourierMap(self.inner, parameters.reshape(self.waves.shape))

    def map_tensor(self, x: Tensor) -> Tensor:
        frequency, phase, amplitude, offset = x.new_tensor(self.waves).unbind(2)
        angles = phase.addcmul(self.inner.map_tensor(x)[:, :, None], frequency)
        return offset.addcmul(angles.cos(), amplitude).flatten(1)


FeatureMap = AffineMap | RankMap | FourierMap


@dataclass(frozen=True)
class Squares:
    """Another map's features, squared, and at most 10⁸."""

    squares_of: FeatureMap

    @property
    def count(self) -> int:
        return self.squares_of.count

    def map_tensor(self, x: Tensor) -> Tensor:
        return self.squares_of.map_tensor(x).square().clamp(max=1e8)


def rough_maps(sample: Rows) -> tuple[AffineMap, RankMap]:
    """Maps to the columns' values and to their mid-ranks, both 0 at the median.

    They are only roughly standardised: enough for their moments to be computed without
    cancellation or overflow. Those moments then standardise them exactly.
    """
    found = [_native.rank_knots(*column, _LEVELS) for column in _sorted_columns(sample)]
    knots, ranks = np.stack(found, axis=1)
    columns = np.arange(len(knots))
    middle = np.abs(ranks - 0.5 - 1e-10).argmin(axis=1)
    half_range = knots[:, -1] / 2 - knots[:, 0] / 2
    scale = 1 / np.where(half_range > 1e6 * float(np.finfo(sample.X.dtype).tiny), half_range, 1)
    return (
        AffineMap(knots[columns, middle], scale, np.zeros(len(knots))),
        RankMap(knots, ranks - ranks[columns, middle, None]),
    )


def past_outliers(standard: AffineMap, sample: Rows) -> AffineMap:
    """`standard`, except that a column dominated by a few outliers is standardised without them.

    The quartiles are those of the column's distinct values, so that ties cannot make them equal.
    """
    shift, scale, offset = standard.shift.copy(), standard.scale.copy(), standard.offset.copy()
    for j, (values, mass) in enumerate(sample.distributions()):
        low, high = (float(values[(len(values) - 1) * quarter // 4]) for quarter in (1, 3))
        z = (values - np.float64(low)) / ((high - low) or 1)
        usual = np.abs(z - 0.5) < _FENCE
        if high > low and mass[usual].sum() > 0.9 * mass.sum():
            mean = np.average(z[usual], weights=mass[usual])
            deviation = np.sqrt(np.average((z[usual] - mean) ** 2, weights=mass[usual]))
            if 0 < deviation * (high - low) * scale[j] < _DOMINATED:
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


def _sorted_columns(sample: Rows) -> Iterable[tuple[Array, Array | None]]:
    """Each column's values in order, and their weights unless those are equal."""
    if sample.sample_weight is not None or sample.is_packed:
        return sample.distributions()
    columns = np.empty(sample.X.shape[::-1], sample.dtype)
    for start in range(0, len(sample.X), _TRANSPOSED_ROWS):
        rows = slice(start, start + _TRANSPOSED_ROWS)
        columns[:, rows] = sample.X[rows].T
    columns.sort(axis=1)
    return ((column, None) for column in columns)


def mean_weights(linear: AffineMap, ranks: RankMap, mean: Array) -> Array:
    """The penalty weight on each column's mean: 1, or for a two-valued column its odds.

    Giving a rare level no weight removes all its correlations, yet hardly moves its standardised
    mean. With the odds, the penalty is on the *relative* change in the level's share. `mean` is the
    mean of the features of `linear`.
    """
    two_valued = np.count_nonzero(np.diff(ranks.values), axis=1) == 1
    low, high = ((ranks.knots[:, end] - linear.shift) * linear.scale for end in (0, -1))
    return np.where(two_valued, odds((mean - low) / np.where(two_valued, high - low, 1)), 1)


def odds(share: Array) -> Array:
    """The odds of the more common outcome, capped at 9,999."""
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
