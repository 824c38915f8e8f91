"""What a column of text holds, judged by all its rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._io.batches import Place
from stablefit._io.text import values
from stablefit._utils.messages import option
from stablefit._utils.types import Arrow

_MOST_WORDS, _MOST_LEVELS = 5, 100
# Numbers to a parser, but more often a well, a grade or a code.
_LIKE_LABELS = re.compile(r"\d\d?[eE]\d\d?|\(\d+\)|\d+-")


@dataclass(frozen=True)
class Guess:
    kind: str  # "number", "whole", "flag", "category", "dates", "huge" or "empty"
    decimal: str = ""  # the mark that the text has, if any
    doubt: str = ""  # a value that may be a label after all

    def parse(self, text: Arrow, missing: frozenset[str]) -> Arrow:
        if self.kind == "category":
            return values.labels(text, missing)
        if self.kind == "flag":
            return pc.equal(pc.utf8_lower(values.labels(text, missing)), "true")
        quick = values.plain_numbers(text, pa.float64()) if self.decimal != "," else None
        return quick or values.numbers(values.labels(text, missing), self.decimal or ".")


@dataclass
class Profile:
    """Counts and examples of a text column's values. Those of batches and of ranks are merged."""

    present: int = 0  # values that are not missing
    numbers: int = 0
    dates: int = 0
    like_dates: int = 0
    levels: set[str] = field(default_factory=set)  # stops growing once over _MOST_LEVELS
    words: set[str] = field(default_factory=set)  # a few of the values that are not numbers
    units: Counter[str] = field(default_factory=Counter)  # values with % or with each currency
    # The first value, and its place, that is "word", "not ." (no number with a decimal point),
    # "not ,", "marked" (has a point or a comma), "padded" (with zeros), "fraction",
    # "huge" or "fancy" (a plain cast would not read it).
    first: dict[str, str] = field(default_factory=dict)

    def merge(self, later: "Profile") -> None:
        self.present += later.present
        self.numbers += later.numbers
        self.dates += later.dates
        self.like_dates += later.like_dates
        self.levels |= later.levels
        self.words |= later.words
        self.units += later.units
        self.first = later.first | self.first

    def add(self, text: Arrow, place: Place) -> None:
        def note(kind: str, mask: Arrow) -> None:
            if kind not in self.first and (row := pc.index(mask, True).as_py()) >= 0:
                self.first[kind] = f"{text[row].as_py()[:60]!r} in {place.of(row)}"

        def matches(pattern: str) -> Arrow:
            return pc.match_substring_regex(text, pattern)

        self.present += len(text) - text.null_count
        if len(self.levels) <= _MOST_LEVELS:
            self.levels.update(distinct(text, _MOST_LEVELS + 1))
        if values.plain_numbers(text, pa.float64()) is not None:
            self.numbers += len(text) - text.null_count
            if values.plain_numbers(text, pa.int64()) is not None:
                return note("padded", pc.and_(pc.starts_with(text, "0"), pc.not_equal(text, "0")))
            pointed = r"^-?[0-9]{1,15}(\.0{1,2})?$"  # whole numbers, written as 12.0
            if "fraction" not in self.first and pc.all(matches(pointed)).as_py():
                return
            if "not ," in self.first and "fraction" in self.first:
                return
        else:
            point, comma = matches(values.NUMBER["."]), matches(values.NUMBER[","])
            words = pc.invert(pc.or_(point, comma))
            note("fancy", pc.is_valid(text))
            note("word", words)
            note("not .", pc.and_(comma, pc.invert(point)))
            self.numbers += pc.sum(pc.invert(words)).as_py() or 0
            with_units = text.filter(pc.and_not(matches(f"[{values.UNITS}]"), words))
            for unit in values.UNITS if len(with_units) else ():
                self.units += Counter({unit: pc.sum(pc.match_substring(with_units, unit)).as_py()})
            if pc.any(words).as_py():
                self.dates += pc.sum(matches(values.DATE)).as_py()
                self.like_dates += pc.sum(matches(values.LIKE_DATE)).as_py()
                if len(self.words) <= _MOST_WORDS:
                    self.words.update(distinct(text.filter(words), _MOST_WORDS + 1))
        note("not ,", pc.and_not(matches(values.NUMBER["."]), matches(values.NUMBER[","])))
        note("marked", matches("[.,]"))
        note("fraction", pc.invert(matches("^[-+]?[0-9]+$")))
        note("huge", matches("^[-+]?[0-9]{19,}$"))


def distinct(column: Arrow, most: int) -> list[str]:
    return list(pc.unique(column).drop_null()[:most].to_pylist())


class Guesser:
    """One column's numbers can settle the decimal mark of another's."""

    def __init__(self, profiles: Iterable[Profile], given: str | None, semicolons: bool) -> None:
        clear = [profile.first for profile in profiles if "word" not in profile.first]
        # How many columns can only have a decimal point, and how many only a comma.
        self.marks = Counter(
            mark for mark, other in (".,", ",.") for first in clear if f"not {other}" in first
        )
        self._given, self._semicolons = given, semicolons

    @property
    def usual_mark(self) -> str | None:
        """The one that is given, or that the columns agree on."""
        return self._given or (next(iter(self.marks)) if len(self.marks) == 1 else None)

    def guess(self, name: str, profile: Profile, asked: str, trained: str | None) -> Guess:
        """`asked` is "number", "use" or "auto". `trained` is the training files' decimal mark."""
        first, levels = profile.first, profile.levels
        few = levels if len(levels) <= _MOST_LEVELS else set()
        if profile.present == 0:
            return Guess("empty")
        if {level.lower() for level in levels} <= {"true", "false"}:
            return Guess("flag")
        if 2 * profile.dates > profile.present:
            return Guess("dates")
        if asked != "number" and profile.dates + profile.like_dates == profile.present:
            return Guess("dates", doubt=min(few, default=""))
        padded = asked == "auto" and "padded" in first and "fraction" not in first
        if "word" not in first and not padded:
            kind = "huge" if "huge" in first else "number" if "fraction" in first else "whole"
            doubt = _label_among(few) if asked == "auto" else ""
            return Guess(kind, self._decimal(name, first, trained), doubt)
        sparse = len(profile.words) <= _MOST_WORDS and len(levels) > 20
        stray = profile.numbers and (sparse or 2 * profile.numbers >= profile.present)
        if "word" in first and (asked == "number" or stray):
            raise ValueError(
                f"Column {name!r} should hold numbers, but has {first['word']}. If that means a "
                f"missing value, add it to {option('na_values')}. Otherwise correct it, or name "
                f"the column in {option('categorical')} or {option('exclude')}."
            )
        return Guess("category")

    def _decimal(self, name: str, first: dict[str, str], trained: str | None) -> str:
        given = self._given
        fitting = [mark for mark in given or ".," if f"not {mark}" not in first]
        if not fitting and given:
            raise ValueError(
                f"Column {name!r} has {first[f'not {given}']}, against {option('decimal')}."
            )
        if not fitting:
            raise ValueError(
                f"Column {name!r} mixes decimal points and commas: {first['not ,']}, and "
                f"{first['not .']}. Write its numbers one way."
            )
        if "marked" not in first:
            return ""
        if len(fitting) == 1:
            return fitting[0]
        if self.usual_mark:
            return self.usual_mark
        if trained or ("fancy" not in first and not self._semicolons):
            return trained or "."
        raise ValueError(
            f"Column {name!r} has {first['marked']}, whose mark may be a decimal one or may group "
            f"thousands. Set {option('decimal')} to '.' or to ','."
        )


def _label_among(levels: Collection[str]) -> str:
    """One of a few numbers that may be labels: all such as 1E5, or both 1.1 and 1.10."""
    if not 0 < len(levels) <= _MOST_LEVELS:
        return ""
    if all(_LIKE_LABELS.fullmatch(level) for level in levels):
        return min(levels)
    return min(
        (v for v in levels if re.fullmatch(r"\d+\.[1-9]0", v) and v[:-1] in levels), default=""
    )
