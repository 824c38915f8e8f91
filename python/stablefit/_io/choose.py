"""Which columns a Stream learns from, and why it leaves the others out. Applied once, at a fit."""

import math
import re
from dataclasses import dataclass, field
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._data.columns import decoded, holds_labels, holds_numbers
from stablefit._data.schema import MAX_COLUMNS
from stablefit._io.text.guess import distinct
from stablefit._utils.messages import warn
from stablefit._utils.types import Arrow

_MOST_LEVELS = 100  # of a column that is a category without being asked
IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|idx|zip|zip.?code|post(al)?.?code|phone|ssn|sku|isbn)$"
    r"|^id[\W_]|^(index|row|row.?(number|no)|no\.?|nr\.?|#|unnamed: 0|__index_level_\d+__)$)"
    r"|[a-z](Id|ID)$"
)
_DATE = re.compile(r"(?i)date|day|month|time|epoch|(^|[\W_])(ts|dt|at|on)$")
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
    """A column's labels, or the range of its whole numbers. Those of batches and ranks add up."""

    kind: str
    auto: bool  # whether nobody asked for the column
    present: int = 0
    levels: set[str] = field(default_factory=set)  # stops growing once over the limit
    low: float = math.inf
    high: float = -math.inf
    total: float = 0.0

    @property
    def needs_rows(self) -> bool:
        if self.kind == "category":
            return len(self.levels) <= (_MOST_LEVELS if self.auto else MAX_COLUMNS)
        return self.kind == "whole" and self.auto

    @property
    def numbers_as_text(self) -> bool:
        """Whether the labels are too many for a category, and are numbers, some with fractions."""
        many = self.kind == "category" and self.auto and self.objection("") is not None
        numbers = many and all(re.fullmatch(r"-?\d*\.?\d+([eE][-+]?\d+)?", v) for v in self.levels)
        return numbers and any("." in level for level in self.levels)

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
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)

    def objection(self, name: str) -> str | None:
        """Why the column is no feature, or None."""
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
        if count > _MOST_LEVELS or (count > 3 and 2 * count > self.present):
            amount = f"over {_MOST_LEVELS}" if count > _MOST_LEVELS else count
            return f"identifiers or free text, with {amount} different values"
        return None

    def _not_a_quantity(self, name: str) -> str | None:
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

    def warn_of_spellings(self, name: str) -> None:
        spellings: dict[str, str] = {}
        for level in sorted(self.levels):
            key = " ".join(normalize("NFKC", level).casefold().rstrip(".").split())
            if spellings.setdefault(key, level) != level:
                return warn(
                    f"Column {name!r} has both {spellings[key]!r} and {level!r}. They count as "
                    "different levels."
                )
