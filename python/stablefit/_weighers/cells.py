"""Joint cells of several columns, such as sex by age group, as a category in front of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stablefit._backend.packed import Packed
from stablefit._backend.side_by_side import beside
from stablefit._data.disk import Lazy, RowArray
from stablefit._data.rows import Rows
from stablefit._data.schema import Category, Schema
from stablefit._utils.types import Array


@dataclass(frozen=True)
class Cells:
    """A row is in cell i if its matrix columns `columns[i]` have the values `values[i]`."""

    name: str
    levels: list[str]
    columns: Array
    values: Array

    def indicators(self, X: Array | Packed) -> Array:
        used, places = np.unique(self.columns, return_inverse=True)
        table = X.tocsr()[:, used].toarray() if isinstance(X, Packed) else np.asarray(X)[:, used]
        inside = np.ones((len(table), len(self.levels)), bool)
        for place, values in zip(places.reshape(self.columns.shape).T, self.values.T, strict=True):
            inside &= table[:, place] == values.astype(table.dtype)
        return inside


def cells_beside(cells: Sequence[Cells], X: Array) -> Array:
    if not cells:
        return X
    return beside(np.hstack([each.indicators(X) for each in cells], dtype=X.dtype), X)


def with_cells(rows: Rows, cells: Sequence[Cells]) -> Rows:
    def widen(shard: Rows) -> RowArray:
        return Lazy(partial(cells_beside, cells), shard.X).if_large()

    return replace(rows, X=rows.map(widen)) if cells else rows


def schema_with_cells(schema: Schema, cells: Sequence[Cells]) -> Schema:
    """The layout of `with_cells`."""
    if not cells:
        return schema
    categories = [Category(each.levels, np.zeros(len(each.levels))) for each in cells]
    columns = [each.name for each in cells]
    widened = Schema([*columns, *schema.columns], [*categories, *schema.categories])
    widened.check_width()
    return widened
