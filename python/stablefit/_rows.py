"""Rows as the solvers see them: blocks that can be walked any number of times."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stablefit import _native
from stablefit._validation import Array

SAMPLE_ROWS = 32_768


@dataclass(frozen=True)
class Rows:
    """A float32 or float64 matrix, with the weights that its rows already have.

    Solvers only add up results over `blocks()`, so they need nothing of the size of the data.
    """

    X: Array
    base: Array | None = None

    @cached_property
    def total(self) -> float:
        return float(len(self.X) if self.base is None else self.base.sum())

    def blocks(self) -> Iterator[tuple[Array, Array | None]]:
        """Yield (rows, their weights), a fraction of a second's work each, so Ctrl-C is prompt."""
        step = min(1 << 22, max(1 << 12, (1 << 34) // self.X.shape[1] ** 2))
        for start in range(0, len(self.X), step):
            part = slice(start, start + step)
            yield self.X[part], None if self.base is None else self.base[part]

    def moments(self, features: object = None) -> Array:
        """The weighted mean of uuᵀ, where u = (1, the row's features)."""
        with np.errstate(invalid="ignore"):  # callers look for overflow, to name its column
            sums = np.asarray(sum(_native.weighted_moments(*b, features) for b in self.blocks()))
            return sums / sums[0, 0]

    def sample(self) -> "Rows":
        """These rows if they are few, or else a fixed draw of SAMPLE_ROWS, stratified by weight."""
        if len(self.X) <= SAMPLE_ROWS:
            return self
        jitter = np.random.default_rng(0).random(SAMPLE_ROWS)
        marks: Array = (np.arange(SAMPLE_ROWS) + jitter) * (self.total / SAMPLE_ROWS)
        if self.base is not None:
            marks = np.searchsorted(np.cumsum(self.base), marks, side="right")
        return Rows(self.X[np.minimum(marks.astype(np.intp), len(self.X) - 1)])
