"""Weighted rows with their outcomes and sampling design, as the passes of an estimate see them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from stablefit._data.disk import RowArray, row_blocks
from stablefit._data.rows import Rows
from stablefit._utils.types import Array

_MOST_BLOCK_ROWS, _BLOCK_VALUES = 1 << 14, 1 << 21


class Block(NamedTuple):
    """Some rows of a study. Labels that the study lacks are all 0."""

    features: Array
    base: Array  # the existing weights
    mass: Array  # those times the learned ones
    outcomes: Array  # a column for each
    dose: Array
    clusters: Array
    strata: Array

    def only(self, chosen: Array) -> "Block":
        return self if chosen.all() else Block(*(values[chosen] for values in self))


@dataclass(frozen=True)
class Study:
    """Values for each row stay with `rows`, so pass the study to their `reduce` or `collect`.

    Attributes
    ----------
    rows : Rows
        The covariates, with the existing weights.
    weights : the learned ones
    outcomes : a matrix
        It may have NaN where `weights` are 0. Such a row is no part of the study.
    dose : a treatment, or its position among the classes
    clusters, strata : labels
    features : function from a block of `rows` to the features that were balanced
    centre, scale : ndarray
        A block has ``(outcomes - centre) / scale``, so that no sum cancels or overflows.
    """

    rows: Rows
    weights: RowArray
    outcomes: RowArray
    dose: RowArray | None = None
    clusters: RowArray | None = None
    strata: RowArray | None = None
    features: Callable[[Array], Array] | None = None
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    def blocks(self, with_features: bool = True) -> Iterator[Block]:
        """Those of one shard."""
        features = self.features if with_features else None
        X = self.rows.X if features else None
        step = min(_MOST_BLOCK_ROWS, _BLOCK_VALUES // (self.rows.width if features else 1))
        arrays = self.weights, self.outcomes, self.rows.sample_weight, X
        labels = self.dose, self.clusters, self.strata
        for weights, outcomes, base, covariates, *own in row_blocks(*arrays, *labels, step=step):
            n_rows = len(weights)
            base = np.ones(n_rows) if base is None else base
            block = Block(
                features(covariates) if features else np.empty((n_rows, 0)),
                base,
                base * weights,
                (outcomes - self.centre) / self.scale,
                *(np.zeros(n_rows) if values is None else values for values in own),
            )
            yield block.only((base > 0) & np.isfinite(outcomes).all(axis=1))

    def example(self) -> Block:
        """A block of zeros, to learn the shapes from where there are no rows."""
        assert self.features is not None
        features, zeros = self.features(np.zeros((1, self.rows.width))), np.zeros(1)
        outcomes = np.zeros((1, np.size(self.scale)))
        return Block(features, zeros, zeros, outcomes, zeros, zeros, zeros)

    def standardised(self) -> Self:
        """With the outcomes that have weight between -1 and 1."""
        ranges = [each for shard in self.rows.collect(_ranges, self) for each in shard]
        low, high = np.min(ranges, axis=(0, 1)), np.max(ranges, axis=(0, 1))
        scale = np.where(high > low, high / 2 - low / 2, 1)
        return replace(self, centre=low / 2 + high / 2, scale=scale)

    def group_means(self, n_groups: int) -> Array:
        """The weighted means of the standardised outcomes, with a row for each group."""
        sums = self.rows.reduce(_group_sums, self, n_groups)
        return sums[:, 1:] / sums[:, :1]

    def line(self) -> "Line":
        mean_dose, *means = _normalised(self.rows.reduce(_dose_sums, self))
        variance, *products = _normalised(self.rows.reduce(_products_with_dose, self, mean_dose))
        return Line(mean_dose, variance, np.array(means), np.array(products) / variance)


class Line(NamedTuple):
    """The weighted least squares of the standardised outcomes on the dose."""

    mean_dose: float
    dose_variance: float
    mean_outcomes: Array
    slopes: Array


def _ranges(shard: Rows, study: Study) -> list[Array]:
    weighted = (block.outcomes[block.mass > 0] for block in study.blocks(with_features=False))
    return [np.stack([each.min(axis=0), each.max(axis=0)]) for each in weighted if len(each)]


def _group_sums(shard: Rows, study: Study, n_groups: int) -> Array:
    sums = np.zeros((1 + study.outcomes.shape[1], n_groups))
    for block in study.blocks(with_features=False):
        codes, products = block.dose.astype(np.intp), block.mass * block.outcomes.T
        sums += [np.bincount(codes, values, n_groups) for values in (block.mass, *products)]
    return sums.T


def _dose_sums(shard: Rows, study: Study) -> Array:
    sums = np.zeros(2 + study.outcomes.shape[1])
    for block in study.blocks(with_features=False):
        sums += np.r_[block.mass.sum(), block.mass @ block.dose, block.mass @ block.outcomes]
    return sums


def _products_with_dose(shard: Rows, study: Study, mean_dose: float) -> Array:
    sums = np.zeros(2 + study.outcomes.shape[1])
    for block in study.blocks(with_features=False):
        dose = block.dose.astype(np.float64) - mean_dose
        weighted = block.mass * dose
        sums += np.r_[block.mass.sum(), weighted @ dose, weighted @ block.outcomes]
    return sums


def _normalised(sums: Array) -> Array:
    """The others, divided by the first."""
    return sums[1:] / sums[0]
