"""A solution of the dual, as a function from rows to weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stablefit import _native
from stablefit._features import FeatureMap
from stablefit._rows import Rows
from stablefit._validation import Array


@dataclass(frozen=True)
class WeightFunction:
    """w = 1 + shrink · (clip(uᵀ form u, low, high) / mean − 1), with u = (1, features).

    `mean` and `shrink` are within the solver's tolerance of 1. They make the mean, the bounds and
    the floor hold exactly on the training rows, converged or not.
    """

    features: FeatureMap
    form: Array
    low: float
    high: float
    needs_float64: bool
    mean: float = 1.0
    shrink: float = 1.0

    def clipped_scores(self, rows: Rows) -> Array:
        dtype = np.float64 if self.needs_float64 else rows.X.dtype
        scores = [
            _native.row_scores(X.astype(dtype, copy=False), self.features, self.form)
            for X, _ in rows.blocks()
        ]
        joined = np.concatenate(scores, dtype=np.float64)
        if not np.isfinite(joined).all():
            row = np.argmin(np.isfinite(joined))
            raise ValueError(f"Row {row} of X is so far from the others that its weight overflows.")
        return joined.clip(self.low, self.high, out=joined)

    def finish(self, scores: Array) -> Array:
        """Turn clipped scores into weights, in place."""
        scores *= self.shrink / self.mean
        scores += 1 - self.shrink
        return scores.clip(self.low, self.high, out=scores)

    def normalised(self, mean: float, variance: float, max_spread: float) -> "WeightFunction":
        """Set `mean` and `shrink` from the mean and variance of the clipped scores."""
        if mean <= 0 or variance <= 0:
            return replace(self, shrink=0.0)
        shrink = min(1.0, mean * math.sqrt(max_spread / variance) * (1 - 1e-12))
        for bound in (self.low, self.high):
            if bound < math.inf and not self.low <= bound / mean <= self.high:
                shrink = min(shrink, (bound - 1) / (bound / mean - 1))
        return replace(self, mean=mean, shrink=shrink)
