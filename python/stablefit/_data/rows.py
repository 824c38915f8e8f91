"""Rows as the solvers see them: blocks that can be walked any number of times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from stablefit._backend import _native
from stablefit._backend.packed import Packed, one_above_another
from stablefit._data.comm import ALONE, Comm
from stablefit._data.device import OnDevice
from stablefit._data.disk import Lazy, RowArray, join, mappings, release, walk
from stablefit._utils.types import Array

SAMPLE_ROWS = 32_768


@dataclass(frozen=True)
class Rows:
    """A float32 or float64 matrix, with the weights that its rows already have.

    Both may be memory maps or `Lazy`, and may be one rank's shard of the rows. The matrix may be
    `Packed` or `OnDevice`. Solvers only add up results over `blocks()` and the ranks, so they
    need nothing of the size of the data.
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

    @cached_property
    def total(self) -> float:
        return sum(total for _, total in self._shards)

    @cached_property
    def is_packed(self) -> bool:
        return isinstance(self.X[:0], Packed)

    @cached_property
    def step(self) -> int:
        """The rows in a block: little memory, and a fraction of a second so Ctrl-C is prompt."""
        if self.is_packed:
            return max(1 << 12, (1 << 21) // (32 + len(self.X[:0].positions)))
        width = self.X.shape[1]
        return max(1 << 12, min(1 << 20, (1 << 23) // width, (1 << 34) // width**2))

    def blocks(self) -> Iterator[tuple[Any, ...]]:
        """Yield (rows, their weights) of this rank."""
        return walk(self.X, self.sample_weight, step=self.step)

    def join(self, blocks: Iterable[Array]) -> Array:
        """A value for each row, from blocks of them. It is on disk if the rows are."""
        return join(blocks, len(self.X), on_disk=bool(mappings(self.X)))

    def weighted(self, weights: RowArray) -> "Rows":
        sample_weight = (
            weights
            if self.sample_weight is None
            else Lazy(np.multiply, weights, self.sample_weight)
        )
        return replace(self, sample_weight=sample_weight)

    def on(self, device: Any) -> "Rows":
        """With a copy of the matrix on that card, unless it is None or the matrix is on one."""
        if device is None or isinstance(self.X, OnDevice) or len(self.X) == 0:
            return self
        from stablefit._backend.cuda.fit import upload

        return replace(self, X=OnDevice(upload(self.X, device), self.X))

    def on_device(self) -> tuple[Any, Array | None]:
        return self.X.tensor, None if self.sample_weight is None else self.sample_weight[:]

    def unpacked(self) -> "Rows":
        """With plain blocks, for code that is not written for packed ones."""
        return replace(self, X=Lazy(np.asarray, self.X).if_large()) if self.is_packed else self

    def distributions(self) -> Iterator[tuple[Array, Array]]:
        """For each column in memory, the distinct values that have weight, and their weights."""
        weights = self.sample_weight
        if not self.is_packed:
            yield from (_distribution(column, weights) for column in self.X.T)
            return
        rest, dense = self.X.rest.tocsc(), dict(zip(self.X.positions, self.X.dense.T, strict=True))
        for j, (start, end) in enumerate(pairwise(rest.indptr)):
            if j in dense:
                yield _distribution(dense[j], weights)
                continue
            own = np.ones(end - start) if weights is None else weights[rest.indices[start:end]]
            zeros = self.total - own.sum()
            mass = np.append(own, zeros * (zeros > 1e-12 * self.total))
            yield _distribution(np.append(rest.data[start:end], 0), mass)

    def in_memory(self) -> "Rows":
        """With plain arrays, for solvers that do not walk blocks."""
        weights = None if self.sample_weight is None else self.sample_weight[:]
        return replace(self, X=self.X[:], sample_weight=weights)

    def moments(self, features: object = None) -> Array:
        """The weighted mean of uuᵀ, where u = (1, the row's features)."""
        sums = np.zeros((1 + self.X.shape[1] * getattr(features, "count", 1),) * 2)
        with np.errstate(invalid="ignore"):  # callers look for overflow, to name its column
            if isinstance(self.X, OnDevice):
                from stablefit._backend.cuda.fit import moments

                sums += moments(*self.on_device(), features)
            else:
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

    def effective_count(self) -> float:
        """(Σw)² / Σw²."""
        if self.sample_weight is None:
            return self.count
        own = sum(np.einsum("i,i", part, part) for (part,) in walk(self.sample_weight))
        return self.total**2 / sum(self.comm.gather(float(own)))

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
        return parts[0] if len(parts) == 1 else one_above_another(parts)


def _distribution(column: Array, weights: Array | None) -> tuple[Array, Array]:
    if weights is None:
        return np.unique(column, return_counts=True)
    values, index = np.unique(column[weights > 0], return_inverse=True)
    return values, np.bincount(index, weights[weights > 0])
