"""How the results of a pass get from Spark's executors to the driver, which can take little.

Sums are added in a tree. Its shape depends only on the partitions' numbers, and each node adds in
their order, so a sum is the same whichever task ends first. A large array is cut into slices that
go up trees of their own, and no task holds many whole ones.

Results that cannot be added come in one job if they are small, and otherwise in instalments, since
`spark.driver.maxResultSize` limits each job and not their total.
"""

import math
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from stablefit._utils.types import Arrow

SCHEMA = "key long, part long, value binary"  # the fields of a `Part`

_FAN_IN = 32  # partial sums that one task adds up
_MOST_ROOTS = 4  # partial sums that the driver adds up, which saves a small frame the shuffle
_SLICE_BYTES = 1 << 20
_MOST_JOB_BYTES = 1 << 25  # however high the limit is, since the driver's heap may be small
_PARTS_IN_AN_INSTALMENT = 16  # many, so that instalments come out even

_T = TypeVar("_T")
Combine = Callable[[Any, Any], Any]


class Part(NamedTuple):
    """A row of a frame of results."""

    key: int  # of a block, or of a node in the tree
    part: int
    value: bytes


def job_budget(frame: DataFrame) -> int:
    """The bytes that one job may send. Most of the limit is left for Spark's metrics of tasks."""
    setting = frame.sparkSession.conf.get("spark.driver.maxResultSize", "1g")
    _, number, unit = re.split(r"(\d+)", str(setting).lower())
    limit = int(number) * 1024 ** "bkmgtp".index(unit.strip()[:1])
    return min(limit // 4, _MOST_JOB_BYTES) if limit else _MOST_JOB_BYTES


def partial_sum(partition: int, terms: Iterable[object], combine: Combine) -> Iterator[Arrow]:
    """On an executor: the sum of a partition's terms, in slices. Nothing if it has none."""
    if (total := reduce(partial(_plus, combine), terms, None)) is None:
        return
    slices = [total]
    if isinstance(total, np.ndarray) and total.nbytes > _SLICE_BYTES:
        slices = np.array_split(total, math.ceil(total.nbytes / _SLICE_BYTES), axis=-1)
    for number, values in enumerate(slices):
        yield _batch(Part(partition, number, pickle.dumps(values, 5)))


def total(sums: DataFrame, n_partitions: int, combine: Combine) -> Any:
    """On the driver: the total of each partition's `partial_sum`."""
    n_nodes = n_partitions
    while n_nodes > _MOST_ROOTS:
        children = sums.groupBy((sums.key / _FAN_IN).cast("long"), sums.part)
        sums = children.applyInArrow(lambda group: _parent(group, combine), SCHEMA)
        n_nodes = math.ceil(n_nodes / _FAN_IN)
    roots = _grouped(sums.collect(), lambda row: row.part)
    slices = _unless_failed([_sum(rows, combine) for rows in roots])
    return slices[0] if len(slices) == 1 else np.concatenate(slices, axis=-1)


def _parent(children: Arrow, combine: Combine) -> Arrow:
    rows = sorted(Part(**row) for row in children.to_pylist())
    value = pickle.dumps(_sum(rows, combine), 5)
    return pa.table(_batch(Part(rows[0].key // _FAN_IN, rows[0].part, value)))


def _sum(rows: list[Part], combine: Combine) -> Any:
    return reduce(partial(_plus, combine), (pickle.loads(row.value) for row in rows))


def _plus(combine: Combine, total: object, term: object) -> object:
    """The first error takes the place of a sum."""
    if isinstance(total, ValueError):
        return total
    if total is None or isinstance(term, ValueError):
        return term
    try:
        return combine(total, term)
    except ValueError as error:
        return error


class _Withheld(NamedTuple):
    """In place of a result that is too large to send with the others."""

    n_bytes: int


def if_small(key: int, result: object, most_bytes: float) -> Arrow:
    """On an executor: a block's result, or else only its size."""
    value = pickle.dumps(result, 5)
    if len(value) > most_bytes and not isinstance(result, ValueError):
        value = pickle.dumps(_Withheld(len(value)))
    return _batch(Part(key, 0, value))


def in_parts(key: int, result: object, budget: int) -> Iterator[Arrow]:
    """On an executor: a block's result, cut up for `in_instalments`."""
    value, step = pickle.dumps(result, 5), max(1, budget // _PARTS_IN_AN_INSTALMENT)
    for number, start in enumerate(range(0, len(value), step)):
        yield _batch(Part(key, number, value[start : start + step]))


def at_once(results: DataFrame) -> dict[int, Any]:
    """On the driver: each block's `if_small`, by its key and in the order of the rows."""
    return _by_block(results.collect())


def withheld_bytes(results: dict[int, Any]) -> dict[int, int]:
    """The sizes of those that `at_once` did not get."""
    return {key: found.n_bytes for key, found in results.items() if isinstance(found, _Withheld)}


def in_instalments(parts: DataFrame, count: int) -> dict[int, Any]:
    """On the driver: the results that `in_parts` cut up. The tasks run once and together, into a
    shuffle. Then one job fetches each of its partitions."""
    return _by_block(parts.repartition(count).toLocalIterator())


def _by_block(rows: Iterable[Any]) -> dict[int, Any]:
    blocks = _grouped(rows, lambda row: row.key)
    results = [pickle.loads(b"".join(part.value for part in parts)) for parts in blocks]
    return dict(zip((parts[0].key for parts in blocks), _unless_failed(results), strict=True))


def _grouped(rows: Iterable[Any], label: Callable[[Part], int]) -> list[list[Part]]:
    """Spark's rows, in sorted groups that are sorted within."""
    groups = defaultdict(list)
    for part in sorted(Part(*row) for row in rows):
        groups[label(part)].append(part)
    return [groups[name] for name in sorted(groups)]


def _unless_failed(results: list[_T]) -> list[_T]:
    for result in results:
        if isinstance(result, ValueError):
            raise result
    return results


def _batch(part: Part) -> Arrow:
    return pa.record_batch({name: [value] for name, value in part._asdict().items()})
