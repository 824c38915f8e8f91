"""Rows are matched by position. pandas' users expect its index to match them, so they are told."""

import sys
from typing import Protocol

from stablefit._utils.messages import warn
from stablefit._utils.types import Array
from stablefit._utils.warning_classes import InputWarning


class RowIndex(Protocol):
    """A pandas index."""

    nlevels: int
    names: list[object]

    def __len__(self) -> int: ...

    def equals(self, other: "RowIndex") -> bool: ...

    def isin(self, other: "RowIndex") -> Array: ...


def index_of(*values: object) -> RowIndex | None:
    """That of the first pandas frame or series among the values."""
    pandas = sys.modules.get("pandas")  # a value can be one of its own only if it has been imported
    for value in values:
        if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
            return value.index
    return None


def warn_of_other_order(index: RowIndex | None, values: object, name: str) -> None:
    """If `values` have the labels of `index`, in another order."""
    own = index_of(values)
    if index is None or own is None or len(own) != len(index) or own.equals(index):
        return
    if own.nlevels == index.nlevels and own.isin(index).all():
        warn(
            f"{name} has the index of the other rows in another order. Rows are matched by "
            "position, and not by index. To match them by index, reindex it first. If the order "
            "is right, pass its to_numpy().",
            InputWarning,
        )


def common_index(X: object, **vectors: object) -> RowIndex | None:
    """The index of X or else of the first vector that has one, which the others should share."""
    index = index_of(X, *vectors.values())
    for name, vector in vectors.items():
        warn_of_other_order(index, vector, name)
    return index
