"""Rows as the solvers see them: blocks that can be walked any number of times."""

from collections.abc import Iterable, Iterator, Sequence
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
        """Each shard's rows and weight. Every rank must ask once, as `sample` does."""
        return self.comm.each(_size, self.X, self.sample_weight)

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
        with np.errstate(invalid="ignore"):  # callers look for overflow, to name its column
            sums = self.comm.total(self._own_moments, features)
            return sums / sums[0, 0]

    def _own_moments(self, features: object) -> Array:
        sums = np.zeros((1 + self.X.shape[1] * getattr(features, "count", 1),) * 2)
        if isinstance(self.X, OnDevice):
            from stablefit._backend.cuda.fit import moments

            return sums + moments(*self.on_device(), features)
        for X, sample_weight in self.blocks():
            sums += _native.weighted_moments(X, sample_weight, features)
        return sums

    def mean_and_variance(self, values: Array) -> tuple[float, float]:
        """Of a value for each row."""
        shards = self.comm.each(_block_spreads, values, self.sample_weight)
        mass, means, squares = np.transpose([block for shard in shards for block in shard])
        mean = 1 + mass @ (means - 1) / mass.sum()
        return float(mean), float((squares.sum() + mass @ (means - mean) ** 2) / mass.sum())

    def effective_count(self) -> float:
        """(Σw)² / Σw²."""
        if self.sample_weight is None:
            return self.count
        total, squares = self.comm.total(_two_sums, self.sample_weight)
        return float(total**2 / squares)

    def sample(self, size: int = SAMPLE_ROWS) -> "Rows":
        """All ranks' rows if they are few, or else a fixed draw of them, stratified by weight.

        The result is in memory, and does not depend on how the rows are split among ranks.
        """
        if self.count <= size:
            shards = self.comm.each(_whole, self.X, self.sample_weight)
            X, weights = zip(*shards, strict=True)
            return Rows(_stacked(X), None if self.sample_weight is None else _stacked(weights))
        marks = (np.arange(size) + np.random.default_rng(0).random(size)) * (self.total / size)
        return Rows(_stacked([p for shard in self.comm.each(self._picks, marks) for p in shard]))

    def _picks(self, marks: Array) -> list[Array]:
        """This shard's rows in which the running total of the weights passes a mark."""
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
        return picks


def _size(X: RowArray, weights: RowArray | None) -> tuple[int, float]:
    return len(X), float(len(X) if weights is None else sum(w.sum() for (w,) in walk(weights)))


def _two_sums(weights: RowArray) -> Array:
    return sum((np.r_[w.sum(), np.einsum("i,i", w, w)] for (w,) in walk(weights)), np.zeros(2))


def _block_spreads(values: Array, weights: RowArray | None) -> list[tuple[float, float, float]]:
    """For each block that has weight: that weight, its mean, and its squares around the mean."""
    found = []
    for part, w in walk(values, weights, step=1 << 16):
        if mass := len(part) if w is None else w.sum():
            mean = 1 + np.average(part - 1, weights=w)
            found.append((mass, mean, mass * np.average(np.square(part - mean), weights=w)))
    return found


def _whole(X: RowArray, weights: RowArray | None) -> tuple[Array, Array | None]:
    return X[:], None if weights is None else weights[:]


def _stacked(parts: Sequence[Array]) -> Array:
    parts = [part for part in parts if len(part)]
    return parts[0] if len(parts) == 1 else one_above_another(parts)


def _distribution(column: Array, weights: Array | None) -> tuple[Array, Array]:
    if weights is None:
        return np.unique(column, return_counts=True)
    values, index = np.unique(column[weights > 0], return_inverse=True)
    return values, np.bincount(index, weights[weights > 0])
