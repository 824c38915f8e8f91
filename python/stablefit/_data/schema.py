"""How a table's columns lie in the matrix. After a fit this decides, whatever the container."""

from collections.abc import Mapping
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
    """What was settled about a Stream's training rows, and holds for new ones too."""

    decimals: dict[str, str]
    na_values: list[str]
    keep_values: list[str]
    weight_column: str | None
    parsed: bool = True  # whether the labels were read from text


@dataclass(frozen=True)
class Schema:
    """The input's columns. Each is a number (None) or a category."""

    columns: list[str]
    categories: list[Category | None]
    reading: Reading | None = None
    means: Array | None = None  # of the matrix's columns, to fill gaps with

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

    def check_width(self) -> None:
        counts, detail = np.bincount(self.sources), ""
        if counts.max() > 1:
            widest = self.columns[counts.argmax()]
            detail = f" once encoded ({widest!r} has {counts.max():,} levels)"
        check_width(len(self.sources), MAX_COLUMNS, detail)
