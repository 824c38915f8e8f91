"""Each row's influence on a weighted mean whose weights were fitted.

Whatever part of the outcome follows the balanced features cancels, however the rows fell. So a row
adds its weight times its residual on those features and, if it is one of the target's rows, its
influence on the target's own means.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablefit._backend import _native
from stablefit._data.features import standardise
from stablefit._data.rows import Rows
from stablefit._solvers.study import Block, Line, Study
from stablefit._utils.types import Array

_ROWS_PER_FEATURE = 2  # with fewer, a regression would fit the noise away
_COLLINEAR = 1e-11  # of the largest eigenvalue of the regressors' correlations


class RowWeights(NamedTuple):
    in_mean: Array
    in_regression: Array
    in_target: Array


class Mean(ABC):
    """A weighted mean of some responses, and the regressors that its weights balance."""

    @abstractmethod
    def weights(self, block: Block) -> RowWeights: ...

    def regressors(self, block: Block) -> Array:
        return block.features

    def responses(self, block: Block) -> Array:
        return block.outcomes

    def has_sampled_target(self, n_regressors: int) -> Array:
        """Which regressors' targets are means of rows, and not known numbers."""
        return np.ones(n_regressors, bool)


class CalibratedMean(Mean):
    """Of a sample that is matched to known means. The regression has the design's weights, as in
    Deville and Särndal (1992)."""

    def weights(self, block: Block) -> RowWeights:
        return RowWeights(block.mass, block.base, np.zeros(len(block.base)))


@dataclass(frozen=True)
class GroupMean(Mean):
    """Of one treatment group. Its target is the group `target`, or with None all the rows."""

    group: int
    target: int | None

    def weights(self, block: Block) -> RowWeights:
        own = block.mass * (block.dose == self.group)
        is_target = self.target is None or block.dose == self.target
        return RowWeights(own, own, block.base * is_target)

    def regressors(self, block: Block) -> Array:
        """A group that is its own target was not reweighted."""
        return block.features[:, :0] if self.group == self.target else block.features


@dataclass(frozen=True)
class Slope(Mean):
    """The slope varies as the mean of its score does. The balanced terms are the dose, the
    features, and their products, whose target is 0."""

    line: Line

    def weights(self, block: Block) -> RowWeights:
        return RowWeights(block.mass, block.mass, block.base)

    def regressors(self, block: Block) -> Array:
        dose = self._dose(block)
        return np.hstack([dose, block.features, dose * block.features])

    def responses(self, block: Block) -> Array:
        dose, line = self._dose(block), self.line
        residuals = block.outcomes - line.mean_outcomes - dose * line.slopes
        return dose * residuals / line.dose_variance

    def has_sampled_target(self, n_regressors: int) -> Array:
        return np.arange(n_regressors) <= n_regressors // 2

    def _dose(self, block: Block) -> Array:
        return block.dose[:, None].astype(np.float64) - self.line.mean_dose


class Influence(NamedTuple):
    """For each row of a block, or as totals for each cluster."""

    by_residual: Array  # a column for each outcome
    by_target: Array  # likewise
    share_of_mean: Array
    share_of_regression: Array
    leverage: Array


@dataclass(frozen=True)
class Regression:
    """Of a `Mean`'s responses on its regressors."""

    mean: Mean
    totals: Array  # of each of the `RowWeights`
    centre: Array  # of the regressors
    whitening: Array  # which makes centred regressors uncorrelated, with variances of 1
    intercepts: Array
    coef: Array
    target_centre: Array

    @classmethod
    def fit(cls, study: Study, mean: Mean, ridge: float) -> "Regression":
        """`ridge` is the penalty on the standardised regressors."""
        sums = study.rows.reduce(_sums, study, mean)
        moments, (in_target, counts) = sums[:-2] / sums[0, 0], sums[-2:]
        n_outcomes = np.size(study.scale)
        regressors, responses = slice(1, -n_outcomes), slice(-n_outcomes, None)
        own_moments = moments[:-n_outcomes, :-n_outcomes]
        whitening = _whitening(own_moments, ridge)
        if counts[0] < _ROWS_PER_FEATURE * (whitening.shape[1] + 1):
            whitening = whitening[:, :0]
        centre, intercepts = moments[0, regressors], moments[0, responses]
        covariance = moments[regressors, responses] - np.outer(centre, intercepts)
        return cls(
            mean,
            np.array([counts[1], sums[0, 0], in_target[0] or 1]),
            centre,
            whitening,
            intercepts,
            whitening @ (whitening.T @ covariance),
            in_target[regressors] / (in_target[0] or 1),
        )

    def influence(self, block: Block) -> Influence:
        in_mean, in_regression, in_target = self._shares(block)
        centred = self.mean.regressors(block) - self.centre
        residuals = _responses(self.mean, block, in_regression) - self.intercepts
        residuals -= centred @ self.coef
        sampled_coef = self.coef * self.mean.has_sampled_target(len(self.coef))[:, None]
        from_target = centred @ sampled_coef - (self.target_centre - self.centre) @ sampled_coef
        whitened = centred @ self.whitening
        return Influence(
            in_mean[:, None] * residuals,
            in_target[:, None] * from_target,
            in_mean,
            in_regression,
            in_regression * (1 + np.einsum("ij,ij->i", whitened, whitened)),
        )

    def pull(self, block: Block) -> Array:
        """Each row's share of the regression times its whitened regressors."""
        whitened = (self.mean.regressors(block) - self.centre) @ self.whitening
        return self._shares(block).in_regression[:, None] * whitened

    def _shares(self, block: Block) -> RowWeights:
        return RowWeights(*(np.array(self.mean.weights(block)) / self.totals[:, None]))


def _responses(mean: Mean, block: Block, weights: Array) -> Array:
    """A row without weight may have any outcome, however large."""
    return np.where(weights[:, None] > 0, mean.responses(block), 0)


def _sums(shard: Rows, study: Study, mean: Mean) -> Array:
    """With v = (1, regressors, responses): the rows of Σ vvᵀ in the regression, then Σ v in the
    target, and then a row that starts with the regression's count of rows and the mean's weight."""
    example = study.example()
    size = 1 + mean.regressors(example).shape[1] + example.outcomes.shape[1]
    sums = np.zeros((size + 2, size))
    for block in study.blocks():
        if len(block.mass) == 0:
            continue
        in_mean, in_regression, in_target = mean.weights(block)
        columns = np.hstack([mean.regressors(block), _responses(mean, block, in_regression)])
        sums[:-2] += _native.weighted_moments(columns, in_regression, None)
        sums[-2] += np.r_[in_target.sum(), in_target @ columns]
        sums[-1, :2] += np.count_nonzero(in_regression), in_mean.sum()
    return sums


def _whitening(moments: Array, ridge: float) -> Array:
    """Constant regressors, and combinations that are constant, get no column."""
    _, factor, correlation = standardise(moments, ["feature"] * len(moments))
    values, vectors = np.linalg.eigh(correlation * (factor > 0))
    kept = values > _COLLINEAR * values.max(initial=0)
    return factor[:, None] * vectors[:, kept] / np.sqrt(values[kept] + ridge)
