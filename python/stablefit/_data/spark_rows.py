"""Rows that stay on Spark's executors.

Encoded blocks lie in a persisted frame, and each block is a shard. The driver holds no rows, only
`Deferred` recipes for them. A pass is one job, in which every task unpickles the work once for each
of its blocks, and that runs the recipes on the block. So tasks keep no state, and a retried one
changes nothing.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from operator import add, call
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext, cloudpickle
from pyspark.sql import DataFrame

from stablefit._data import spark_results
from stablefit._data.encoder import Encoded
from stablefit._data.rows import Rows, ShardSize
from stablefit._utils.types import Array, Arrow

_PIECE = 2048  # bytes in a row of the persisted frame, since Spark sizes its batches in rows
_PLACE_BITS = 32  # a block's key is its partition << 32, plus its place in the partition

_P = ParamSpec("_P")
_T = TypeVar("_T")
Encode = Callable[[Iterator[Arrow]], Iterable[Encoded]]
_Stored = tuple[int, Encoded | ValueError]  # a block with its key


class _Block(NamedTuple):
    encoded: Encoded
    number: int


_CURRENT: ContextVar[_Block] = ContextVar("block")  # on an executor


class Deferred:
    """Unpickles as work(*arguments), which happens on an executor, once for each block."""

    def __init__(self, work: Callable[..., object], *arguments: object) -> None:
        self._recipe = work, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        work, arguments = self._recipe
        return call, (work, *arguments)


def _current_block() -> Encoded:
    return _CURRENT.get().encoded


def _current_shard(X: object, sample_weight: object) -> Rows:
    return Rows(X, sample_weight, shard_number=_CURRENT.get().number)


BLOCK = Deferred(_current_block)


class _Work:
    """A function and its arguments, on their way to the executors."""

    def __init__(
        self, work: Callable[..., object], arguments: tuple[object, ...], numbers: dict[int, int]
    ) -> None:
        arrays: list[pickle.PickleBuffer] = []  # kept apart, so that no block copies them
        self._plan = cloudpickle.dumps((work, arguments), 5, arrays.append)
        self._arrays = [bytearray(array.raw()) for array in arrays]
        self._numbers = numbers

    def on(self, key: int, block: Encoded | ValueError) -> object:
        """The result for one block, or its ValueError."""
        place = f"In partition {key >> _PLACE_BITS}:"
        if isinstance(block, ValueError):
            return ValueError(f"{place} {block}")
        token = _CURRENT.set(_Block(block, self._numbers.get(key, 0)))
        try:
            work, arguments = pickle.loads(self._plan, buffers=self._arrays)
            return work(*arguments)
        except ValueError as error:
            return ValueError(f"{place} {error} Rows are counted in a block of the partition.")
        finally:
            _CURRENT.reset(token)


class BlockStore:
    """The frame's rows, encoded once. `encode` turns a partition's Arrow batches into blocks.

    `BLOCK`, among the arguments of a job, stands for each block in turn. Begin with a `collect` of
    something small, which finds the blocks, and call `close` at the end.
    """

    def __init__(self, frame: DataFrame, encode: Encode) -> None:
        self._numbers: dict[int, int] = {}  # each block's place among all, by its key
        self._budget = spark_results.job_budget(frame)
        pieces = frame.mapInArrow(partial(_stored, encode), "piece binary")
        self._pieces = pieces.persist(StorageLevel.DISK_ONLY)

    def close(self) -> None:
        self._pieces.unpersist()

    def collect(self, work: Callable[..., _T], *arguments: object) -> list[_T]:
        """Each block's result, in order. Those too large for one job take a second pass."""
        plan = _Work(work, arguments, self._numbers)
        share = self._budget / len(self._numbers) if self._numbers else math.inf
        results = spark_results.at_once(self._job(partial(_small_results, plan, share)))
        if withheld := spark_results.withheld_bytes(results):
            parts = self._job(partial(_large_results, plan, set(withheld), self._budget))
            count = math.ceil(sum(withheld.values()) / self._budget)
            results |= spark_results.in_instalments(parts, count)
        self._numbers = {key: number for number, key in enumerate(results)}
        return list(results.values())

    def reduce(
        self,
        work: Callable[..., _T],
        *arguments: object,
        combine: Callable[[_T, _T], _T] = add,
    ) -> _T:
        """The sum of the blocks' results, of which there must be at least one."""
        sums = self._job(partial(_partial_sum, _Work(work, arguments, self._numbers), combine))
        n_partitions = 1 + (max(self._numbers, default=0) >> _PLACE_BITS)
        return spark_results.total(sums, n_partitions, combine)

    def _job(self, task: Callable[[Iterator[Arrow]], Iterator[Arrow]]) -> DataFrame:
        return self._pieces.mapInArrow(task, spark_results.SCHEMA)


@dataclass(frozen=True, kw_only=True)
class SparkRows(Rows):
    """X and any `sample_weight` are `Deferred`. On an executor this unpickles as one shard."""

    store: BlockStore

    is_whole = False

    def reduce(
        self, work: Callable[Concatenate[Rows, _P], Array], *args: _P.args, **kwargs: _P.kwargs
    ) -> Array:
        return self.store.reduce(partial(work, **kwargs), self, *args)

    def collect(
        self, work: Callable[Concatenate[Rows, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> list[_T]:
        return self.store.collect(partial(work, **kwargs), self, *args)

    def map(
        self, work: Callable[Concatenate[Rows, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        return Deferred(partial(work, **kwargs), self, *args)  # type: ignore[return-value]

    def unpacked(self) -> Rows:
        return replace(self, X=self.map(lambda shard: shard.unpacked().X))

    def note_sizes(self, sizes: list[ShardSize]) -> None:
        """Spares the pass that would find them. A copy with other weights or columns makes it."""
        self.__dict__["_sizes"] = sizes

    @property
    def width(self) -> int:
        return self._sizes[0].width

    @property
    def dtype(self) -> np.dtype:
        return self._sizes[0].dtype

    def __reduce__(self) -> tuple[Callable[..., Rows], tuple[object, ...]]:
        return _current_shard, (self.X, self.sample_weight)


def _partition() -> int:
    return TaskContext.get().partitionId()  # type: ignore[union-attr]


def _stored(encode: Encode, batches: Iterator[Arrow]) -> Iterator[Arrow]:
    """Each block as the pieces of its pickle, and then an empty piece."""
    key = _partition() << _PLACE_BITS
    for number, block in enumerate(_or_error(encode(batches))):
        data = pickle.dumps((key + number, block), 5)
        ends = np.r_[0 : len(data) : _PIECE, len(data), len(data)].astype(np.int32)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(data)]
        yield pa.record_batch({"piece": pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers)})


def _or_error(items: Iterable[Encoded]) -> Iterator[Encoded | ValueError]:
    """Bad input is a result: raised in a task, it would be retried and come back as Java's."""
    try:
        yield from items
    except ValueError as error:
        yield error


def _blocks(batches: Iterator[Arrow]) -> Iterator[_Stored]:
    """A batch's pieces lie end to end in one buffer, so they are taken in runs."""
    waiting: list[Arrow] = []
    for batch in filter(len, batches):
        pieces = batch[0].cast(pa.large_binary())
        _, offset_buffer, data = pieces.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[pieces.offset :][: len(pieces) + 1]
        start = offsets[0]
        for end in offsets[1:][np.diff(offsets) == 0]:
            yield pickle.loads(b"".join([*waiting, data[start:end]]))
            waiting, start = [], end
        waiting.append(data[start : offsets[-1]])


def _small_results(work: _Work, most_bytes: float, batches: Iterator[Arrow]) -> Iterator[Arrow]:
    for key, block in _blocks(batches):
        yield spark_results.if_small(key, work.on(key, block), most_bytes)


def _large_results(
    work: _Work, keys: set[int], budget: int, batches: Iterator[Arrow]
) -> Iterator[Arrow]:
    for key, block in _blocks(batches):
        if key in keys:
            yield from spark_results.in_parts(key, work.on(key, block), budget)


def _partial_sum(
    work: _Work, combine: spark_results.Combine, batches: Iterator[Arrow]
) -> Iterator[Arrow]:
    terms = (work.on(key, block) for key, block in _blocks(batches))
    return spark_results.partial_sum(_partition(), terms, combine)
