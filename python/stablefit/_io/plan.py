"""What each column of a source is used as and why, and how missing values are treated."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from stablefit._data.columns import label_text
from stablefit._data.schema import Reading
from stablefit._io.options import Options
from stablefit._io.text import values
from stablefit._io.text.guess import Guess
from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.types import Arrow

_DIGITS = re.compile(r"-?(0|[1-9][0-9]*)([.,][0-9]+)?")


@dataclass(frozen=True)
class MissingValues:
    """Which values are missing, and what is done with their rows."""

    policy: str  # "error", "drop" or "fill"
    na_values: tuple[str, ...] = ()
    keep_values: tuple[str, ...] = ()
    na_numbers: tuple[str, ...] = ()  # the numbers among `na_values`, in their other spellings

    @classmethod
    def of(cls, options: Options, fitted: Reading | None = None, weighers: str = "error") -> Self:
        """`weighers` is the weigher's own policy. New rows follow the fit, but options win."""
        policy = weighers if options.missing == "error" else options.missing
        if fitted is None:
            return cls(str(policy), tuple(options.na_values), tuple(options.keep_values))
        if policy == "error" and not options._has_missing_policy:
            policy = fitted.missing
        kept = {*options.keep_values, *_plain_numbers(options.keep_values, options.decimal or ".")}
        return cls(
            str(policy),
            (*(v for v in fitted.na_values if v not in kept), *options.na_values),
            (*fitted.keep_values, *options.keep_values),
            tuple(v for v in fitted.na_numbers if v not in kept),
        )

    def with_numbers(self, codes: Sequence[str], mark: str, labels: Iterable[str]) -> Self:
        """Also count as missing the numbers that `codes` spell, and the `labels` equal to them.

        A label with a leading zero is no number.
        """
        if not (numbers := _plain_numbers(codes, mark)):
            return self
        candidates = sorted(label for label in labels if _DIGITS.fullmatch(label))
        same = [label for label in candidates if _plain_numbers([label], mark)[0] in numbers]
        return replace(self, na_numbers=tuple(dict.fromkeys([*self.na_numbers, *numbers, *same])))

    @property
    def codes(self) -> tuple[str, ...]:
        """What the encoder takes for missing, in a column of any type."""
        return *self.na_values, *self.na_numbers

    @cached_property
    def spellings(self) -> frozenset[str]:
        """Every cell of a text file that stands for a missing value."""
        return values.MISSING.difference(self.keep_values).union(self.na_values)


def _plain_numbers(cells: Sequence[str], mark: str) -> list[str]:
    """Those that are numbers, written as the label of a typed number is."""
    numbers = (values.number_of(cell, mark) for cell in cells)
    return [str(label_text(number)) for number in numbers if number is not None]


@dataclass(frozen=True)
class ColumnUse:
    """One column's entry in a `ColumnPlan`."""

    name: str
    reason: str  # why it is used as it is, or why it is left out
    used: bool = False
    holds: Guess | None = None  # None if its values were not looked at
    from_text: bool = False  # whether its values are strings that must be parsed
    levels: frozenset[str] = frozenset()  # of a category
    fitted_levels: frozenset[str] = frozenset()  # labels in new rows, even if spelled like "NA"
    purpose: str = ""  # what the user calls it, if it is read but is no feature

    @property
    def is_category(self) -> bool:
        return self.holds is not None and self.holds.kind == "category"

    @property
    def n_levels(self) -> int:
        return len(self.levels)

    @property
    def decimal(self) -> str:
        """The decimal mark of its text, or "" if that has none."""
        return self.holds.decimal if self.holds else ""

    @property
    def treatment(self) -> str:
        """How its values are taken, in words."""
        if not self.used:
            return f"left out: {self.reason}"
        if self.is_category:
            return f"category, {self.n_levels:,} levels"
        return "number, decimal comma" if self.decimal == "," else "number"

    @property
    def role(self) -> str:
        """Its entry in `Stream.roles_`."""
        return f"{self.purpose} ({self.treatment})" if self.purpose else self.treatment

    def typed(self, column: Arrow, in_text_file: bool, missing: MissingValues) -> Arrow:
        """A batch's values as numbers or labels. Labels from a typed file are taken as they are."""
        if self.holds is None or not self.from_text or (self.is_category and not in_text_file):
            return column
        return self.holds.parse(column, missing.spellings - self.fitted_levels)


@dataclass(frozen=True, repr=False)
class ColumnPlan(Displayed):
    """All that a `Reader` needs to know besides the source. The functions of `choose` decide it."""

    columns: tuple[ColumnUse, ...]  # every column of the source, in its order
    missing: MissingValues
    features: tuple[str, ...] = ()  # in the order of the matrix
    target: str | None = None
    weight: str | None = None  # the column of existing weights
    outcomes: tuple[str, ...] = ()  # columns that are read only to drop the rows that lack them
    unmatched: tuple[int, ...] = ()  # as in a `Schema`

    @classmethod
    def of_nothing(cls, names: Sequence[str], missing: MissingValues) -> Self:
        """The plan that uses none of these columns."""
        return cls(tuple(ColumnUse(name, "not chosen") for name in names), missing)

    @cached_property
    def _by_name(self) -> dict[str, ColumnUse]:
        return {column.name: column for column in self.columns}

    def __getitem__(self, name: str) -> ColumnUse:
        return self._by_name[name]

    @property
    def roles(self) -> dict[str, str]:
        return {column.name: column.role for column in self.columns}

    @property
    def extras(self) -> list[str]:
        """The columns that are read beside the features."""
        outcomes = self.outcomes if self.missing.policy == "drop" else ()
        named = dict.fromkeys([self.target, self.weight, *outcomes])
        return [name for name in named if name and name not in self.features]

    def reading(self, options: Options, parsed: bool) -> Reading:
        """What a fitted weigher keeps of the plan, besides its columns and their levels."""
        marks = {c.name: c.decimal or options.decimal for c in self.columns if c.used}
        return Reading(
            decimals={name: mark for name, mark in marks.items() if mark},
            na_values=list(self.missing.na_values),
            keep_values=list(self.missing.keep_values),
            weight_column=self.weight,
            parsed=parsed,
            missing=str(options.missing),
            na_numbers=self.missing.na_numbers,
            y_column=self.target,
            roles=self.roles,
            layout=options._layout,
        )

    def _lines(self) -> list[str]:
        lines = [f"Missing values: {self.missing.policy}"]
        if self.missing.na_values:
            lines.append(f"Also missing: {', '.join(map(repr, self.missing.na_values))}")
        if self.missing.keep_values:
            lines.append(f"Not missing: {', '.join(map(repr, self.missing.keep_values))}")
        return lines

    def _tables(self) -> Sequence[TextTable]:
        rows = [
            (column.name, column.role if column.used else "left out", column.reason)
            for column in self.columns
        ]
        return [[("Column", "used as", "why"), *rows]]
