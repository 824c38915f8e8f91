"""A fitted weigher, as a function from rows to weights."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from stablefit._backend import _native
from stablefit._data.device import OnDevice
from stablefit._data.disk import row_blocks
from stablefit._data.features import FeatureMap
from stablefit._data.rows import Rows
from stablefit._utils.types import Array


@dataclass(frozen=True)
class QuadraticScore:
    """uᵀ form u, with u = (1, features)."""

    features: FeatureMap
    form: Array
    needs_float64: bool

    def __call__(self, X: Array | OnDevice) -> Array:
        if isinstance(X, OnDevice):
            from stablefit._backend.cuda.fit import scores

            return scores(X.tensor, self.features, self.form, self.needs_float64)
        rows = X.astype(np.float64, copy=False) if self.needs_float64 else X
        return _native.row_scores(rows, self.features, self.form)


@dataclass(frozen=True)
class WeightFunction:
    """w = 1 + shrink · (clip(score, low, high) / mean − 1).

    For the entropy objective, exp(score − 1) takes the place of the score.

    `mean` and `shrink` are within the solver's tolerance of 1. They make the mean, the bounds and
    the floor hold exactly on the training rows, converged or not.
    """

    score: Callable[[Array], Array]
    low: float
    high: float
    mean: float = 1.0
    shrink: float = 1.0
    objective: str = "quadratic"

    def weights_of(self, rows: Rows, cap: float = math.inf) -> Array:
        return rows.map(lambda _, scores: self.finish(scores, cap), self.clipped_scores(rows))

    def clipped_scores(self, rows: Rows) -> Array:
        return rows.map(lambda shard: shard.join(self._score_blocks(shard)))

    def _score_blocks(self, shard: Rows) -> Iterator[Array]:
        whole = isinstance(shard.X, OnDevice) and isinstance(self.score, QuadraticScore)
        for number, (X, _) in enumerate([(shard.X, None)] if whole else shard.blocks()):
            scores = self.score(X)
            weights = scores if scores.dtype == np.float64 else np.empty(len(scores))
            is_entropy = self.objective == "entropy"
            done = _native.weights_from_scores(scores, self.low, self.high, is_entropy, weights)
            if done < len(scores):
                raise ValueError(
                    f"Row {number * shard.step + done} of X is so far from the others that its "
                    "weight overflows."
                )
            yield weights

    def finish(self, scores: Array, cap: float = math.inf) -> Array:
        """Turn clipped scores into weights, in place."""
        factor, offset = self.shrink / self.mean, 1 - self.shrink
        for (block,) in row_blocks(scores):
            _native.rescale_weights(block, factor, offset, self.low, min(self.high, cap))
        return scores

    def normalised(self, mean: float, variance: float, max_spread: float) -> "WeightFunction":
        """Set `mean` and `shrink` from the mean and variance of the clipped scores."""
        if mean <= 0 or variance <= 0:
            return replace(self, shrink=0.0)
        shrink = min(1.0, mean * math.sqrt(max_spread / variance) * (1 - 1e-12))
        for bound in (self.low, self.high):
            if bound < math.inf and not self.low <= bound / mean <= self.high:
                shrink = min(shrink, (bound - 1) / (bound / mean - 1))
        return replace(self, mean=mean, shrink=shrink)


@dataclass(frozen=True)
class Solution:
    function: WeightFunction
    weights: Array
    ess: float
    n_iter: int
    converged: bool


def settle(
    function: WeightFunction, rows: Rows, scores: Array, max_spread: float
) -> tuple[WeightFunction, Array, float]:
    """From the training rows' clipped scores: the final function, their weights and the ESS."""
    mean, variance = rows.mean_and_variance(scores)
    function = function.normalised(mean, variance, max_spread)
    ess = 1 / (1 + variance * (function.shrink / function.mean) ** 2)
    return function, rows.map(lambda _, own: function.finish(own), scores), ess


def within_limits(
    weights: Array, rows: Rows, low: float, high: float, max_spread: float
) -> tuple[WeightFunction, Array, float]:
    """As `settle`, for positive weights that no function of the rows gave."""
    scores = (weights / rows.mean_and_variance(weights)[0]).clip(low, high)
    return settle(WeightFunction(np.asarray, low, high), rows, scores, max_spread)
