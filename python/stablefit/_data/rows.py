"""Rows as the solvers see them: blocks that can be walked any number of times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stablefit._backend import _native
from stablefit._data.comm import ALONE, Comm
from stablefit._data.disk import Lazy, join, mappings, release, walk
from stablefit._utils.types import Array

SAMPLE_ROWS = 32_768


@dataclass(frozen=True)
class Rows:
    """A float32 or float64 matrix, with the weights that its rows already have.

    Both may be memory maps or `Lazy`, and may be one rank's shard of the rows. Solvers only
    add up results over `blocks()` and the ranks, so they need nothing of the size of the data.
    """

    X: Any
    sample_weight: Any = None
    comm: Comm = ALONE

    @cached_property
    def _shards(self) -> list[tuple[int, float]]:
        """Each rank's rows and weight. Every rank must ask once, as `sample` does."""
        own = (
            len(self.X)
            if self.sample_weight is None
            else sum(part.sum() for (part,) in walk(self.sample_weight))
        )
        return self.comm.gather((len(self.X), float(own)))

    @property
    def count(self) -> int:
        return sum(count for count, _ in self._shards)

    @property
    def total(self) -> float:
        return sum(total for _, total in self._shards)

    @property
    def step(self) -> int:
        """The rows in a block: little memory, and a fraction of a second so Ctrl-C is prompt."""
        width = self.X.shape[1]
        return max(1 << 12, min(1 << 20, (1 << 23) // width, (1 << 34) // width**2))

    def blocks(self) -> Iterator[tuple[Any, ...]]:
        """Yield (rows, their weights) of this rank."""
        return walk(self.X, self.sample_weight, step=self.step)

    def join(self, blocks: Iterable[Array]) -> Array:
        """A value for each row, from blocks of them. It is on disk if the rows are."""
        return join(blocks, len(self.X), on_disk=bool(mappings(self.X)))

    def weighted(self, weights: Array) -> "Rows":
        sample_weight = (
            weights
            if self.sample_weight is None
            else Lazy(np.multiply, weights, self.sample_weight)
        )
        return replace(self, sample_weight=sample_weight)

    def in_memory(self) -> "Rows":
        """With plain arrays, for solvers that do not walk blocks."""
        weights = None if self.sample_weight is None else self.sample_weight[:]
        return replace(self, X=self.X[:], sample_weight=weights)

    def moments(self, features: object = None) -> Array:
        """The weighted mean of uuᵀ, where u = (1, the row's features)."""
        sums = np.zeros((1 + self.X.shape[1] * getattr(features, "count", 1),) * 2)
        with np.errstate(invalid="ignore"):  # callers look for overflow, to name its column
            for X, sample_weight in self.blocks():
                sums += _native.weighted_moments(X, sample_weight, features)
            sums = self.comm.sum(sums)
            return sums / sums[0, 0]

    def mean_and_variance(self, values: Array) -> tuple[float, float]:
        """Of a value for each row."""

        def average(centre: float, power: int) -> float:
            terms = (
                ((part - centre) ** power, sample_weight)
                for part, sample_weight in walk(values, self.sample_weight)
            )
            own = sum(
                (term if sample_weight is None else term * sample_weight).sum()
                for term, sample_weight in terms
            )
            return sum(self.comm.gather(float(own))) / self.total

        mean = 1 + average(1, 1)
        return mean, average(mean, 2)

    def sample(self, size: int = SAMPLE_ROWS) -> "Rows":
        """All ranks' rows if they are few, or else a fixed draw of them, stratified by weight.

        The result is in memory, and does not depend on how the rows are split among ranks.
        """
        if self.count <= size:
            sample_weight = (
                None if self.sample_weight is None else self._pool([self.sample_weight[:]])
            )
            return Rows(self._pool([self.X[:]]), sample_weight)
        marks = (np.arange(size) + np.random.default_rng(0).random(size)) * (self.total / size)
        start, picks = sum(total for _, total in self._shards[: self.comm.rank]), []
        for first in range(0, len(self.X), self.step):
            length = min(self.step, len(self.X) - first)
            upper = (
                None
                if self.sample_weight is None
                else np.cumsum(self.sample_weight[first : first + length])
            )
            end = start + (length if upper is None else upper[-1])
            own = marks[slice(*np.searchsorted(marks, [start, end]))] - start
            at = own.astype(np.intp) if upper is None else np.searchsorted(upper, own, "right")
            picks.append(self.X[first + np.minimum(at, length - 1)])
            start = end
            release(self.X, self.sample_weight)
        return Rows(self._pool(picks))

    def _pool(self, parts: list[Array]) -> Array:
        parts = [part for rank in self.comm.gather(parts) for part in rank if len(part)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
