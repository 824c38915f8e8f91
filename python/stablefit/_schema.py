"""How a table's columns lie in the matrix, whether it came from memory or from files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stablefit._disk import join, release, walk
from stablefit._rows import Rows
from stablefit._validation import (
    Array,
    check_width,
)

MAX_COLUMNS = 4096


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
    """What was settled about the training files, and holds for new ones too."""

    decimals: dict[str, str]
    na_values: list[str]
    keep_values: list[str]
    weight_column: str | None


@dataclass(frozen=True)
class Schema:
    """The input's columns. Each is a number (None) or a category."""

    columns: list[str]
    categories: list[Category | None]
    reading: Reading | None = None  # if the rows came from a Stream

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

    def check_width(self) -> None:
        counts, detail = np.bincount(self.sources), ""
        if counts.max() > 1:
            detail = (
                f" once encoded ({self.columns[counts.argmax()]!r} has {counts.max():,} levels)"
            )
        check_width(len(self.sources), MAX_COLUMNS, detail)


@dataclass(frozen=True)
class Table:
    """What a weigher is given, from memory or from files."""

    rows: Rows
    schema: Schema
    target: Any = None  # y, for each of `rows`
    kept: Array | None = None  # which of the input's rows those are, if some were dropped

    def spread(self, values: Any) -> Array:
        """A value for each of the input's rows, with 0 for those that were dropped."""
        if self.kept is None:
            return values

        def blocks() -> Iterator[Array]:
            start = 0
            for (kept,) in walk(self.kept):
                block, count = np.zeros(len(kept)), int(kept.sum())
                block[kept] = values[start : start + count]
                start += count
                release(values)
                yield block

        return join(blocks(), len(self.kept), on_disk=True)
