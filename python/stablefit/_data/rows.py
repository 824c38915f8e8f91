"""Rows as the solvers see them: blocks that can be passed over any number of times."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from stablefit._backend import _native
from stablefit._backend.packed import Packed, stack_rows
from stablefit._data.device import OnDevice
from stablefit._data.disk import Lazy, RowArray, join, mappings, release, row_blocks
from stablefit._utils.types import Array

if TYPE_CHECKING:
    import torch

    from stablefit._data.features import FeatureMap, Squares

SAMPLE_ROWS = 32_768

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Request = TypeVar("_Request")


class ShardSize(NamedTuple):
    n_rows: int
    total: float  # of the weights
    width: int
    dtype: np.dtype


@dataclass(frozen=True)
class Rows:
    """A float32 or float64 matrix, with the weights that its rows already have.

    Both may be memory maps or `Lazy`, and the matrix may be `Packed` or `OnDevice`.

    This class holds all the rows in one process. `RankRows` and `SparkRows` split them in shards.
    Code works on all three if it touches the rows only in a function that it gives to `reduce`,
    `collect` or `map`. That function gets one shard, as a plain `Rows`, and the further arguments.
    What `map` returns stays with the rows: pass it only to these three, or to `weighted`.
    """

    X: Any
    sample_weight: Any = None
    shard_number: int = field(default=0, kw_only=True)

    is_whole: ClassVar[bool] = True  # whether X holds all the rows

    def reduce(
        self, work: Callable[Concatenate["Rows", _P], Array], *args: _P.args, **kwargs: _P.kwargs
    ) -> Array:
        """The sum over the shards of the float64 array that `work` gives."""
        return work(self, *args, **kwargs)

    def collect(
        self, work: Callable[Concatenate["Rows", _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> list[_T]:
        """What `work` gives for each shard, in the order of the rows. It should be small."""
        return [work(self, *args, **kwargs)]

    def map(
        self, work: Callable[Concatenate["Rows", _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        """A value for each row, from `work`. On Spark it runs again whenever they are needed."""
        return work(self, *args, **kwargs)

    @property
    def is_first(self) -> bool:
        """Whether this process is the one to show progress and to warn."""
        return True

    def agree_on(self, work: Callable[[], _T]) -> _T:
        """Every process runs `work`, and all take the first one's result. Use it for whatever is
        random, or may round differently on another processor."""
        return work()

    def lead(
        self, search: Callable[[], _T], follow: Callable[[_Request], object] | None = None
    ) -> _T:
        """The first process alone runs `search`, and all get its result. Meanwhile the others call
        `follow` with each request that it announces, to take part in the pass that it makes."""
        return search()

    def announce(self, request: _Request) -> _Request:
        """For use inside the `search` of `lead`."""
        return request

    @cached_property
    def _sizes(self) -> list[ShardSize]:
        """Every rank must ask once, as `sample` does."""
        return self.collect(_size)

    @property
    def count(self) -> int:
        return sum(size.n_rows for size in self._sizes)

    @cached_property
    def total(self) -> float:
        return sum(size.total for size in self._sizes)

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.X.dtype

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

    def blocks(self) -> Iterator[tuple[Any, Array | None]]:
        """Yield (rows, their weights) of this shard."""
        return row_blocks(self.X, self.sample_weight, step=self.step)

    def join(self, blocks: Iterable[Array]) -> Array:
        """A value for each row, from blocks of them. It is on disk if the rows are."""
        return join(blocks, len(self.X), on_disk=bool(mappings(self.X)))

    def weighted(self, weights: RowArray) -> Self:
        """With the existing weights times these."""
        if self.sample_weight is not None:
            weights = self.map(
                lambda shard, own: Lazy(np.multiply, own, shard.sample_weight), weights
            )
        return replace(self, sample_weight=weights)

    def on(self, device: "torch.device | None") -> Self:
        """With a copy of the matrix on that GPU, unless it is None or the matrix is on one."""
        if device is None or isinstance(self.X, OnDevice) or len(self.X) == 0:
            return self
        from stablefit._backend.cuda.fit import upload

        return replace(self, X=OnDevice(upload(self.X, device), self.X))

    def near(self, other: "Rows") -> Self:
        """On the GPU that holds those rows, if one does."""
        return self.on(other.X.tensor.device) if isinstance(other.X, OnDevice) else self

    def on_device(self) -> tuple["torch.Tensor", Array | None]:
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
            yield _distribution(np.append(rest.data[start:end], np.zeros(1)), mass)

    def in_memory(self) -> "Rows":
        """With plain arrays, for solvers that do not work in blocks."""
        weights = None if self.sample_weight is None else self.sample_weight[:]
        return replace(self, X=self.X[:], sample_weight=weights)

    def moments(self, features: "FeatureMap | Squares | None" = None) -> Array:
        """The weighted mean of uuᵀ, where u = (1, the row's features)."""
        with np.errstate(invalid="ignore"):  # callers look for overflow, to name its column
            sums = self.reduce(_moment_sums, features)
            return sums / sums[0, 0]

    def mean_and_variance(self, values: Array) -> tuple[float, float]:
        """Of a value for each row."""
        shards = self.collect(_block_spreads, values)
        mass, means, squares = np.transpose([block for shard in shards for block in shard])
        mean = 1 + mass @ (means - 1) / mass.sum()
        return float(mean), float((squares.sum() + mass @ (means - mean) ** 2) / mass.sum())

    def effective_count(self) -> float:
        """(Σw)² / Σw²."""
        if self.sample_weight is None:
            return self.count
        total, squares = self.reduce(_weight_sums)
        return float(total**2 / squares)

    def sample(self, size: int = SAMPLE_ROWS) -> "Rows":
        """All the rows if they are few, or else a fixed draw of them, stratified by weight.

        The result is in memory, and does not depend on how the rows are split into shards.
        """
        if self.count <= size:
            shards = self.collect(Rows.in_memory)
            X = _stacked([shard.X for shard in shards])
            if self.sample_weight is None:
                return Rows(X)
            return Rows(X, _stacked([shard.sample_weight for shard in shards]))
        marks = (np.arange(size) + np.random.default_rng(0).random(size)) * (self.total / size)
        totals = [shard.total for shard in self._sizes]
        picks = self.collect(_rows_at_marks, marks, totals)
        return Rows(_stacked([block for shard in picks for block in shard]))


def _size(shard: Rows) -> ShardSize:
    n_rows, weights = len(shard.X), shard.sample_weight
    total = n_rows if weights is None else sum(block.sum() for (block,) in row_blocks(weights))
    return ShardSize(n_rows, float(total), shard.width, shard.dtype)


def _moment_sums(shard: Rows, features: "FeatureMap | Squares | None") -> Array:
    size = 1 + shard.width * (1 if features is None else features.count)
    sums = np.zeros((size, size))
    if isinstance(shard.X, OnDevice):
        from stablefit._backend.cuda.fit import moments

        return sums + moments(*shard.on_device(), features)
    for X, sample_weight in shard.blocks():
        sums += _native.weighted_moments(X, sample_weight, features)
    return sums


def _weight_sums(shard: Rows) -> Array:
    """Σw and Σw²."""
    sums = np.zeros(2)
    for (weights,) in row_blocks(shard.sample_weight):
        sums += weights.sum(), np.einsum("i,i", weights, weights)
    return sums


def _block_spreads(shard: Rows, values: Array) -> list[tuple[float, float, float]]:
    """For each block that has weight: that weight, its mean, and its squares around the mean."""
    blocks = row_blocks(values, shard.sample_weight, step=1 << 16)
    spreads = (_native.spread_of(block, base) for block, base in blocks)
    return [(mass, mean, squares) for mass, mean, squares in spreads if mass]


def _rows_at_marks(shard: Rows, marks: Array, totals: list[float]) -> list[Array]:
    """The rows in which the running total of the weights, over all shards, passes a mark."""
    start, picks = sum(totals[: shard.shard_number]), []
    for first in range(0, len(shard.X), shard.step):
        length, running = min(shard.step, len(shard.X) - first), None
        if shard.sample_weight is not None:
            running = np.cumsum(shard.sample_weight[first : first + length])
        end = start + (length if running is None else running[-1])
        own = marks[slice(*np.searchsorted(marks, [start, end]))] - start
        at = own.astype(np.intp) if running is None else np.searchsorted(running, own, "right")
        picks.append(shard.X[first + np.minimum(at, length - 1)])
        start = end
        release(shard.X, shard.sample_weight)
    return picks


def _stacked(blocks: Sequence[Array]) -> Array:
    blocks = [block for block in blocks if len(block)]
    return blocks[0] if len(blocks) == 1 else stack_rows(blocks)


def _distribution(column: Array, weights: Array | None) -> tuple[Array, Array]:
    if weights is None:
        return np.unique(column, return_counts=True)
    values, index = np.unique(column[weights > 0], return_inverse=True)
    return values, np.bincount(index, weights[weights > 0])
