"""The columns before weighting, and which pairs of them can be decorrelated."""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse.csgraph import connected_components

from stablefit._backend import _native
from stablefit._backend.packed import stack_rows
from stablefit._data.features import AffineMap, FeatureMap, rough_maps, standardise
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._utils.types import Array

# Decorrelating features this alike would spend the whole ESS on shrinking their variance.
_NOT_SEPARABLE = 0.9999
_RARE = 1 / 3  # deviations from the mean, which a level with a share of 10% gives


@dataclass(frozen=True)
class Pairs:
    """The pairs of the matrix's columns that a method asks to decorrelate. Each field is (p, p)."""

    targeted: Array  # bool: asked for, and both columns vary
    inseparable: Array  # bool: of those, the pairs too nearly identical to be decorrelated
    weights: Array  # how much each pair matters, with 0 unless it is targeted and separable

    def merged(self, groups: Array) -> Array:
        """A label for each column, with the groups that hold an inseparable pair made one."""
        return connected_components(self.inseparable | (groups == groups[:, None]))[1]


class ColumnStats:
    """Measured in one pass over the rows. No method changes it.

    Attributes
    ----------
    rows, schema
    sample : Rows
        At most 32,768 of the rows, in memory.
    landmarks : Rows
        The sample, with any rare values that it missed. Knots are taken from these.
    rough, standard : AffineMap
        Both bring each column near a mean of 0 and a deviation of 1, and `standard` exactly.
    rough_mean : ndarray
        The columns' means under `rough`.
    ranks : RankMap
    correlation : ndarray
    varies : ndarray of bool
    """

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows, self.schema, self.sample = rows, schema, rows.sample()
        self._measure(self.sample)
        if (missed := self.varies & (self.ranks.knots[:, 0] == self.ranks.knots[:, -1])).any():
            self._measure(self._sample_with(missed))

    def _measure(self, landmarks: Rows) -> None:
        self.landmarks, rows = landmarks, self.rows
        # The knots' levels come from a cosine that processors round differently.
        self.rough, self.ranks = rows.agree_on(lambda: rough_maps(landmarks))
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
        row = np.array(self.sample.X[:1])
        row[0, missed] += np.copysign(size, mean)
        return Rows(stack_rows([self.sample.X, row]))

    @property
    def means(self) -> Array:
        return self.rough.shift + self.rough_mean / self.rough.scale

    @property
    def scaler(self) -> AffineMap:
        """`standard`, but a constant column keeps a scale, so that other rows can differ in it."""
        factor = np.where(self.varies, self.standard.scale / self.rough.scale, 1)
        return self.rough.standardised(self.rough_mean, factor)

    def for_rows(self, rows: Rows) -> Self:
        """The same maps, for the same matrix under other weights."""
        other = copy(self)
        other.rows, other.sample = rows, rows.sample()
        return other

    def outside_rare_levels(self, features: FeatureMap) -> Array | None:
        """If a column nearly always has its least or its greatest value: its standardised features
        there, with 0 for the other columns. None if there is no such column."""
        median, knots = self.rough.shift, self.ranks.knots
        at_end = (median == knots[:, 0]) | (median == knots[:, -1])
        values = _native.features(median[None].astype(np.float64), features)[0]
        values *= at_end.repeat(len(values) // len(median)) & (np.abs(values) < _RARE)
        return values if values.any() else None

    def pairs(self, weights: Array, likeness: Array | None = None) -> Pairs:
        """From a weight for each pair. `likeness` are the correlations of the features that the
        solver will work on, if those are not the columns themselves."""
        targeted = (weights > 0) & self.varies & self.varies[:, None]
        sizes = np.abs(self.correlation if likeness is None else likeness)
        inseparable = targeted & (sizes > _NOT_SEPARABLE)
        return Pairs(targeted, inseparable, weights * (targeted & ~inseparable))

    def all_pairs(self) -> Pairs:
        return self.pairs(between_groups(self.schema.sources))


def between_groups(labels: Array) -> Array:
    """Pair weights of 1 between columns whose labels differ, and of 0 between the others."""
    return (labels != labels[:, None]).astype(np.float64)
