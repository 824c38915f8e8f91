"""Columns of one numeric type travel from Spark to Python as one column of arrays.

Spark adds up the size of every Arrow column after each row that it writes, which takes longer than
writing the values. An array counts as one column.
"""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame

from stablefit._utils.types import Arrow

_NUMBERS = ("float", "double", "bigint", "int", "smallint", "tinyint")


class Bundles:
    """Which columns of a frame travel together. Their names must need no quotes in SQL."""

    def __init__(self, frame: DataFrame) -> None:
        self._names = frame.columns
        by_kind = defaultdict(list)
        for name, kind in frame.dtypes:
            by_kind[kind if kind in _NUMBERS else name].append(name)
        self._bundles = list(by_kind.values())

    def pack(self, frame: DataFrame) -> DataFrame:
        """A column for each bundle."""
        return frame.selectExpr(*map(_expression, self._bundles))

    def unpack(self, batch: Arrow) -> Arrow:
        """On an executor: the frame's own columns, from a batch of the packed one."""
        columns: dict[str, Arrow] = {}
        for names, column in zip(self._bundles, batch.columns, strict=True):
            members = [column] if len(names) == 1 else _members(column, len(names))
            columns.update(zip(names, members, strict=True))
        return pa.record_batch({name: columns[name] for name in self._names})


def _expression(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"array({', '.join(names)}) as {names[0]}"


def _members(bundle: Arrow, count: int) -> Iterator[Arrow]:
    values = bundle.flatten()
    masks = [None] * count
    if values.null_count:
        masks = values.is_null().to_numpy(zero_copy_only=False).reshape(-1, count).T.copy()
        values = values.fill_null(0)
    columns = values.to_numpy().reshape(-1, count).T.copy()
    for column, mask in zip(columns, masks, strict=True):
        yield pa.array(column, mask=mask)
