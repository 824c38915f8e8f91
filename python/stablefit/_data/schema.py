"""How a table's columns lie in the matrix. After a fit this decides, whatever the container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stablefit._backend.packed import DENSE_SHARE
from stablefit._utils.types import Array
from stablefit._utils.validation import check_width

MAX_COLUMNS = 4096
MISSING_LEVEL = "(missing)"


@dataclass(frozen=True)
class Category:
    levels: list[str]
    shares: Array  # of the training rows

    @classmethod
    def of(cls, masses: Mapping[str, float]) -> "Category":
        levels = sorted(level for level, mass in masses.items() if mass > 0)
        mass = np.array([masses[level] for level in levels], np.float64)
        return cls(levels, mass / mass.sum())


@dataclass(frozen=True)
class Reading:
    """What a weigher keeps of the plan for a Stream's training rows, which new rows follow too.

    A field's default is how a weigher that was saved without that field behaves.
    """

    decimals: dict[str, str]
    na_values: list[str]
    keep_values: list[str]
    weight_column: str | None
    parsed: bool = True  # whether the labels were read from text
    missing: str = "error"  # the Stream's own choice
    na_numbers: tuple[str, ...] = ()  # the numbers among `na_values`, in their other spellings
    y_column: str | None = None
    roles: dict[str, str] | None = None  # how each column of the input was used
    layout: dict[str, str | int] | None = None  # the options that were given for text files


@dataclass(frozen=True)
class MissingCounts:
    """Counts of an input's rows, taken before any was dropped or filled."""

    n_rows: int
    n_dropped: int
    by_column: Array  # the rows that lack a value there

    @classmethod
    def total(cls, shards: Sequence["MissingCounts"]) -> "MissingCounts":
        return cls(
            sum(shard.n_rows for shard in shards),
            sum(shard.n_dropped for shard in shards),
            np.sum([shard.by_column for shard in shards], axis=0),
        )


@dataclass(frozen=True)
class Schema:
    """The input's columns. Each is a number (None) or a category."""

    columns: list[str]
    categories: list[Category | None]
    reading: Reading | None = None
    means: Array | None = None  # of the matrix's columns, to fill missing values with
    # The positions of the columns that the weights do not depend on. No row is dropped for them.
    unmatched: tuple[int, ...] = ()
    missing_counts: MissingCounts | None = None  # in the training rows

    @cached_property
    def names(self) -> list[str]:
        """The names of the matrix's columns."""
        return [
            name
            for column, category in zip(self.columns, self.categories, strict=True)
            for name in ([f"{column}={v}" for v in category.levels] if category else [column])
        ]

    @cached_property
    def sources(self) -> Array:
        """For each column of the matrix, the input column that it came from."""
        widths = [len(category.levels) if category else 1 for category in self.categories]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def dense_columns(self) -> Array:
        """The matrix's columns to store whole: all, unless codes for the rare levels are faster."""
        shares = np.concatenate([c.shares if c else [1] for c in self.categories])
        dense, coded = shares > DENSE_SHARE, sum(map(bool, self.categories))
        cost = 2 * dense.sum() ** 2 + 60 * coded * (dense.sum() + coded) + 2500
        return dense | (len(dense) ** 2 <= cost)

    def missing_policy(self, chosen: str) -> str:
        """For new rows: the weigher's choice, or else that of the Stream that it was fitted to."""
        return self.reading.missing if self.reading and chosen == "error" else chosen

    @property
    def na_values(self) -> list[str]:
        return [*self.reading.na_values, *self.reading.na_numbers] if self.reading else []

    def check_width(self) -> None:
        counts, detail = np.bincount(self.sources), ""
        if counts.max() > 1:
            widest = self.columns[counts.argmax()]
            detail = f" once encoded ({widest!r} has {counts.max():,} levels)"
        check_width(len(self.sources), MAX_COLUMNS, detail)


def column_named(key: object, columns: Sequence[str]) -> str:
    """The name that a key of a target stands for. It may be a position in an array."""
    by_position = str(key) not in columns and f"x{key}" in columns
    return f"x{key}" if by_position else str(key)


def unmatched_columns(columns: Sequence[str], matched: Sequence[object] | None) -> tuple[int, ...]:
    """The positions of those that the keys in `matched` do not name. None names them all."""
    if matched is None:
        return ()
    named = {column_named(key, columns) for key in matched}
    return tuple(j for j, name in enumerate(columns) if name not in named)
