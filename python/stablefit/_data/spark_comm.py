"""Spark's executors as the shards of a fit, under a driver that has no rows.

Encoded blocks stay in a persisted frame. Each walk over the rows is one job, in which every task
unpickles the walk once for each of its blocks. On the driver the rows are empty stand-ins, which
unpickle as that block's arrays. So tasks keep no state, and a retried one changes nothing.
"""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial, reduce
from operator import add
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from pyspark import StorageLevel, TaskContext, cloudpickle

from stablefit._data.comm import Comm
from stablefit._utils.types import Array, Arrow

_PIECE = 2048  # bytes in a row of the persisted frame, since Spark sizes its batches in rows
_MOST_PARTIAL_SUMS = 32  # that go straight to the driver
_RESULTS = "key long, value binary"  # a key is a partition << 32, plus a block's place in it
_CURRENT: ContextVar[tuple[Any, Comm]] = ContextVar("block")


class _Recipe:
    """Unpickles as work(*arguments). On the driver it is `empty`, what that gives for no rows."""

    def __init__(self, empty: Any, work: Callable[..., Any], *arguments: Any) -> None:
        self.empty, self._recipe = empty, (work, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __getattr__(self, name: str) -> Any:
        return getattr(self.empty, name)

    def __getitem__(self, rows: Any) -> Any:
        return self.empty[rows]

    def __len__(self) -> int:
        return 0


def _current(which: int) -> Any:
    return _CURRENT.get()[which]


class SparkComm(Comm):
    """`encode` turns a partition's Arrow batches into blocks, and `empty` is a block of no rows.

    Pass `block` to `each`, `total` or `per_row` for each block in turn. Call `close` at the end.
    """

    size = 2  # the driver, and the executors

    def __init__(self, frame: Any, encode: Callable[[Any], Iterable[Any]], empty: Any) -> None:
        self.block: Any = _Recipe(empty, _current, 0)
        self._ranks: dict[int, int] = {}
        pieces = frame.mapInArrow(partial(_stored, encode), "piece binary")
        self._pieces = pieces.persist(StorageLevel.DISK_ONLY)

    def close(self) -> None:
        self._pieces.unpersist()

    def __reduce__(self) -> tuple[Any, ...]:
        return _current, (1,)

    def each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        results = _collected(self._job(work, arguments, summed=False))
        self._ranks = {key: rank for rank, key in enumerate(results)}
        return list(results.values())

    def total(self, work: Callable[..., Array], *arguments: Any) -> Array:
        sums, partitions = self._job(work, arguments, True), len({k >> 32 for k in self._ranks})
        if partitions > _MOST_PARTIAL_SUMS:
            groups = sums.groupBy((sums.key / 2**32).cast("long") % math.isqrt(partitions))
            sums = groups.applyInArrow(_group_sum, _RESULTS)
        return reduce(add, _collected(sums).values())

    def per_row(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return None if (empty := work(*arguments)) is None else _Recipe(empty, work, *arguments)

    def together(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def sum(self, values: Any) -> NoReturn:
        raise NotImplementedError("The driver has no rows. Use each, total or per_row.")

    gather = sum  # type: ignore[assignment]

    def _job(self, work: Callable[..., Any], arguments: tuple[Any, ...], summed: bool) -> Any:
        arrays: list[pickle.PickleBuffer] = []  # kept apart, so that no block copies them
        plan = cloudpickle.dumps((work, arguments), 5, arrays.append)
        task = partial(_task, plan, [bytearray(a.raw()) for a in arrays], self._ranks, summed)
        return self._pieces.mapInArrow(task, _RESULTS)


def _stored(encode: Callable[[Any], Iterable[Any]], batches: Iterator[Arrow]) -> Iterator[Arrow]:
    """Each block as the pieces of its pickle, and then an empty piece."""
    key = TaskContext.get().partitionId() << 32  # type: ignore[union-attr]
    for number, block in enumerate(_or_error(encode(batches))):
        data = pickle.dumps((key + number, block), 5)
        ends = np.r_[0 : len(data) : _PIECE, len(data), len(data)].astype(np.int32)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(data)]
        yield pa.record_batch({"piece": pa.Array.from_buffers(pa.binary(), len(ends) - 1, buffers)})


def _or_error(items: Iterable[Any]) -> Iterator[Any]:
    """Bad input is a result: raised in a task, it would be retried and come back as Java's."""
    try:
        yield from items
    except ValueError as error:
        yield error


def _blocks(batches: Iterator[Arrow]) -> Iterator[tuple[int, Any]]:
    waiting: list[bytes] = []
    for piece in (piece for batch in batches for piece in batch[0].to_pylist()):
        waiting.append(piece)
        if not piece:
            yield pickle.loads(b"".join(waiting))
            waiting = []


def _task(
    plan: bytes, arrays: list[bytearray], ranks: dict[int, int], summed: bool, batches: Any
) -> Iterator[Arrow]:
    def run(key: int, block: Any) -> Any:
        if isinstance(block, ValueError):
            return block
        comm = Comm()
        comm.rank = ranks.get(key, 0)
        token = _CURRENT.set((block, comm))
        try:
            work, arguments = pickle.loads(plan, buffers=arrays)
            return work(*arguments)
        except ValueError as error:
            return ValueError(f"{error} Rows are counted in a block of the partition.")
        finally:
            _CURRENT.reset(token)

    results = ((key, run(key, block)) for key, block in _blocks(batches))
    yield from map(_row, _summed(results) if summed else results)


def _summed(results: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Their sum under the first key, or the first error. Nothing if there are none."""
    for key, total in results:
        for _, value in results:
            failed = [part for part in (total, value) if isinstance(part, ValueError)]
            total = failed[0] if failed else total + value
        yield key, total


def _group_sum(results: Arrow) -> Arrow:
    rows = results.sort_by("key").to_pylist()
    (total,) = _summed((row["key"], pickle.loads(row["value"])) for row in rows)
    return pa.table(_row(total))


def _row(result: tuple[int, Any]) -> Arrow:
    return pa.record_batch({"key": [result[0]], "value": [pickle.dumps(result[1], 5)]})


def _collected(frame: Any) -> dict[int, Any]:
    """In the order of the rows, whichever task ended first."""
    results = {row.key: pickle.loads(row.value) for row in sorted(frame.collect())}
    for key, result in results.items():
        if isinstance(result, ValueError):
            raise ValueError(f"In partition {key >> 32}: {result}")
    return results
