"""What each column holds, over all its rows. Profiles of batches and of ranks add up."""

import math
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._io import values
from stablefit._io.source import Place, Source

_MOST_WORDS = 5


@dataclass
class Profile:
    most_levels: int
    present: int = 0  # values that are not missing
    numbers: int = 0
    dates: int = 0
    levels: set[str] = field(default_factory=set)  # stops growing once over most_levels
    words: set[str] = field(default_factory=set)  # a few of the values that are not numbers
    # The first value, and its place, that is "word", "not ." (no number with a decimal point),
    # "not ,", "marked" (has a point or a comma), "padded" (with zeros), "pointed", "fraction",
    # "huge", "signed" or "fancy" (a plain cast would not read it).
    first: dict[str, str] = field(default_factory=dict)
    low: float = math.inf  # these three are of whole numbers only
    high: float = -math.inf
    total: float = 0.0

    @property
    def few_levels(self) -> bool:
        return len(self.levels) <= self.most_levels

    def merge(self, later: "Profile") -> None:
        for name in ("present", "numbers", "dates", "total"):
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.levels |= later.levels
        self.words |= later.words
        self.first = later.first | self.first
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)

    def add(self, column: Any, place: Place, missing: frozenset[str], want_levels: bool) -> None:
        if values.is_text(column.type) or pa.types.is_dictionary(column.type):
            text = values.labels(column, missing)
            self.present += len(text) - text.null_count
            self._add_text(text, place)
        else:
            self.present += len(column) - column.null_count
            if pa.types.is_integer(column.type):
                self._add_whole(column)
            if not want_levels:
                return
            text = values.labels(column, missing)
        if self.few_levels:
            self.levels.update(_distinct(text, self.most_levels + 1))

    def _add_whole(self, whole: Any) -> None:
        if whole.null_count < len(whole):
            bounds = pc.min_max(whole).as_py()
            self.low, self.high = min(self.low, bounds["min"]), max(self.high, bounds["max"])
            self.total += pc.sum(whole.cast(pa.float64(), safe=False)).as_py()

    def _add_text(self, text: Any, place: Place) -> None:
        def note(kind: str, mask: Any) -> None:
            if kind not in self.first and (row := pc.index(mask, True).as_py()) >= 0:
                self.first[kind] = f"{text[row].as_py()[:60]!r} in {place.of(row)}"

        def matches(pattern: str) -> Any:
            return pc.match_substring_regex(text, pattern)

        if (floats := values.plain_numbers(text, pa.float64())) is not None:
            self.numbers += len(text) - text.null_count
            if (whole := values.plain_numbers(text, pa.int64())) is not None:
                self._add_whole(whole)
                note("padded", pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0")))
                return
            if (
                "fraction" not in self.first
                and pc.all(matches(r"^-?[0-9]{1,15}(\.0{1,2})?$")).as_py()
            ):
                self._add_whole(floats)
                return note("pointed", pc.is_valid(text))  # whole numbers, written as 12.0
            if "not ," in self.first and "fraction" in self.first:
                return
        else:
            point, comma = matches(values.NUMBER["."]), matches(values.NUMBER[","])
            words = pc.invert(pc.or_(point, comma))
            note("fancy", pc.is_valid(text))
            note("word", words)
            note("not .", pc.and_(comma, pc.invert(point)))
            self.numbers += pc.sum(pc.invert(words)).as_py() or 0
            if pc.any(words).as_py():
                self.dates += pc.sum(matches(values.DATE)).as_py()
                if len(self.words) <= _MOST_WORDS:
                    self.words.update(_distinct(text.filter(words), _MOST_WORDS + 1))
        note("not ,", pc.and_not(matches(values.NUMBER["."]), matches(values.NUMBER[","])))
        note("marked", matches("[.,]"))
        note("fraction", pc.invert(matches("^[-+]?[0-9]+$")))
        note("huge", matches("^[-+]?[0-9]{19,}$"))
        note("signed", pc.starts_with(text, "+"))

    @property
    def mixed(self) -> bool:
        """Whether it looks like numbers with stray text among them."""
        if "word" not in self.first or self.numbers == 0:
            return False
        sparse = len(self.words) <= _MOST_WORDS and len(self.levels) > 20
        return sparse or 2 * self.numbers >= self.present


def _distinct(text: Any, most: int) -> list[str]:
    return pc.unique(text).drop_null()[:most].to_pylist()


def profiles(source: Source, most_levels: dict[str, int], labelled: set[str]) -> dict[str, Profile]:
    """Profile the columns that are keys of `most_levels`, on all ranks."""
    found = {name: Profile(most) for name, most in most_levels.items()}
    with source.team.together():
        for batch, place in source.batches(list(found), "Reading") if found else ():
            for (name, profile), column in zip(found.items(), batch.columns, strict=True):
                profile.add(column, place, source.options.missing_words, name in labelled)
    merged, *later = source.team.gather(found)
    for shard in later:
        for name, profile in merged.items():
            profile.merge(shard[name])
    return merged
