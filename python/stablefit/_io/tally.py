"""Counts of a column's labels or whole numbers, which show whether it can be a feature."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._data.columns import decoded, holds_labels, holds_numbers
from stablefit._data.schema import MAX_COLUMNS
from stablefit._io.text import values
from stablefit._io.text.guess import distinct
from stablefit._utils.types import Arrow

_MOST_LEVELS = 100  # of a column that is a category without being asked
_DATE = re.compile(r"(?i)date|day|month|time|epoch|(^|[\W_])(ts|dt|at|on)$")
_NUMBER = re.compile(r"-?(?!0\d+$)\d*\.?\d+([eE][-+]?\d+)?")
_NEVER = {"dates": "dates or times", "huge": "identifiers, by their length", "empty": "empty"}


def kind_of(kind: Arrow) -> str:
    """What a typed column holds, in the words of `Guess.kind`."""
    if pa.types.is_null(kind):
        return "empty"
    if pa.types.is_temporal(kind):
        return "dates"
    if holds_numbers(kind):
        return "whole" if pa.types.is_integer(kind) else "number"
    return "category" if holds_labels(kind) else f"type {str(kind).partition('<')[0]}"


@dataclass
class Tally:
    """A column's labels, or the range of its whole numbers. Batches and ranks are merged."""

    kind: str  # as `Guess.kind`
    auto: bool  # whether nobody asked for the column
    present: int = 0  # values that are not missing
    levels: set[str] = field(default_factory=set)  # stops growing once over the limit
    low: float = math.inf
    high: float = -math.inf
    total: float = 0.0
    dropped_words: set[str] = field(default_factory=set)  # taken for missing, but maybe labels

    @property
    def needs_rows(self) -> bool:
        """Whether more rows could change the verdict."""
        if self.kind == "category":
            return len(self.levels) <= (_MOST_LEVELS if self.auto else MAX_COLUMNS)
        return self.kind == "whole" and self.auto

    @property
    def are_numbers(self) -> bool:
        """Whether the labels are all numbers as a program writes them, with no leading zero."""
        return self.kind == "category" and all(map(_NUMBER.fullmatch, self.levels))

    @property
    def numbers_as_text(self) -> bool:
        """Whether the labels are numbers, and too many for a category.

        Whole ones may be identifiers, so they count only if the column was asked for.
        """
        if not self.are_numbers:
            return False
        if self.auto:
            return self.objection("") is not None and any("." in level for level in self.levels)
        return self._seldom_repeat or not self.needs_rows

    @property
    def _seldom_repeat(self) -> bool:
        return len(self.levels) > 3 and 2 * len(self.levels) > self.present

    def add(self, column: Arrow) -> None:
        column = decoded(column)
        later = Tally(self.kind, self.auto, len(column) - column.null_count)
        if self.kind == "category":
            later.levels = set(map(str, distinct(column, MAX_COLUMNS + 1)))
        elif later.present:
            later.low, later.high = pc.min_max(column).as_py().values()
            later.total = pc.sum(column.cast(pa.float64(), safe=False)).as_py()
        self.merge(later)

    def merge(self, later: "Tally") -> None:
        self.present, self.total = self.present + later.present, self.total + later.total
        self.levels |= later.levels
        self.dropped_words |= later.dropped_words
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)

    def objection(self, name: str) -> str | None:
        """Why the column cannot be a feature, or None if it can."""
        if self.kind in ("number", "flag") or (not self.auto and self.kind in ("huge", "empty")):
            return None
        if self.kind not in ("category", "whole"):
            return _NEVER.get(self.kind, self.kind)
        if self.kind == "category" and not self.auto and not self.needs_rows:
            raise ValueError(
                f"Column {name!r} has over {MAX_COLUMNS:,} levels, which is the limit."
            )
        if not self.auto:
            return None
        if self.present == 0:
            return "empty"
        if self.kind == "whole":
            return self._not_a_quantity(name)
        count = len(self.levels)
        if count > _MOST_LEVELS or self._seldom_repeat:
            amount = f"over {_MOST_LEVELS}" if count > _MOST_LEVELS else count
            return f"identifiers or free text, with {amount} different values"
        return None

    def _not_a_quantity(self, name: str) -> str | None:
        """What the whole numbers are, if they look like dates, long identifiers or row numbers."""
        count, low, high = self.present, self.low, self.high
        day = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
        stamps = low >= 19_000_101 or 190_001 <= low <= high <= 210_012
        if all(re.fullmatch(day, f"{v:.0f}") for v in (low, high)) or (
            stamps and _DATE.search(name)
        ):
            return _NEVER["dates"]
        if low >= 10**14:
            return _NEVER["huge"]
        counter = high - low + 1 == count and abs(self.total / count - (low + high) / 2) < 1e-6
        return "row numbers" if counter and count >= 8 else None


@dataclass
class Fractions:
    """Whether a column is mostly numbers, some of them not whole. Batches and ranks are merged."""

    present: int = 0
    # Under each decimal mark: the values that are numbers, and those that are not whole.
    numbers: Counter[str] = field(default_factory=Counter)
    fractions: Counter[str] = field(default_factory=Counter)

    def add(self, column: Arrow, missing: frozenset[str]) -> None:
        if not holds_labels(column.type):
            readings = {".": column.cast(pa.float64(), safe=False)}
        else:
            column = values.labels(decoded(column), missing)
            if not pc.any(pc.match_substring_regex(column, r"[.,][0-9]|[0-9][eE]-|%")).as_py():
                return  # which spares a column of keys the parsing
            readings = {mark: values.numbers(column, mark) for mark in ".,"}
        self.present += len(column) - column.null_count
        for mark, numbers in readings.items():
            self.numbers[mark] += len(numbers) - numbers.null_count
            self.fractions[mark] += pc.sum(pc.greater(numbers, pc.floor(numbers))).as_py() or 0

    def merge(self, later: "Fractions") -> None:
        self.present += later.present
        self.numbers += later.numbers
        self.fractions += later.fractions

    def found(self, usual_mark: str) -> bool:
        """Under the mark that reads the most values, or else the usual one."""
        mark = max([usual_mark, ".", ","], key=self.numbers.__getitem__)
        return self.fractions[mark] > 0 and 2 * self.numbers[mark] > self.present
