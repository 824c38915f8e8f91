"""How to use each column: as a number, as a category, or not at all, and why."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from stablefit._io.profile import Profile, profiles
from stablefit._io.source import Source
from stablefit._io.values import is_text
from stablefit._schema import MAX_COLUMNS

MOST_LEVELS = 100  # of a column that is a category without being asked
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|idx|zip|zip.?code|post(al)?.?code|phone|ssn|sku|isbn)$"
    r"|^id[\W_]|^(index|row|row.?(number|no)|no\.?|nr\.?|#|unnamed: 0|__index_level_\d+__)$)"
    r"|[a-z](Id|ID)$"
)
_DATE = re.compile(r"(?i)date|day|month|time|epoch|(^|[\W_])(ts|dt|at|on)$")


@dataclass(frozen=True)
class Role:
    kind: str | None  # "number", "flag" (true or false, as text), "category" or None
    reason: str = ""  # why it is left out, or what it is in place of a feature
    decimal: str = ""  # the mark that the text has, if any
    levels: tuple[str, ...] = ()
    plain_type: Any = None  # for text, the numeric type that holds it without loss

    def __str__(self) -> str:
        if self.kind is None:
            return f"left out: {self.reason}"
        use = f"category, {len(self.levels):,} levels" if self.kind == "category" else "number"
        use += ", decimal comma" * (self.decimal == ",")
        return f"{self.reason} ({use})" if self.reason else use


class Chooser:
    """`asked` gives a column's kind, or "use" to take it as what it holds, or "auto"."""

    def __init__(
        self, source: Source, asked: Mapping[str, str], all_types: bool, decimals: Mapping[str, str]
    ) -> None:
        self._source, self._options, self._asked = source, source.options, asked
        self._decimals = decimals
        labelled = {name for name, kind in asked.items() if kind == "category"}
        most_levels = {
            field.name: MOST_LEVELS if asked.get(field.name, "auto") == "auto" else MAX_COLUMNS
            for field in source.schema
            if (all_types and is_text(field.type))
            or (field.name in labelled and not pa.types.is_nested(field.type))
            or (field.name in asked and _needs_profile(field.type))
        }
        self._profiles = profiles(source, most_levels, labelled)
        clear = [p.first for p in self._profiles.values() if "word" not in p.first]
        self._marks = {m for m, other in (".,", ",.") for f in clear if f"not {other}" in f}
        dialects = {part.dialect.delimiter for part in source.parts if hasattr(part, "dialect")}
        self._semicolons = any(source.team.gather(";" in dialects))

    def role(self, name: str) -> Role:
        asked, profile = self._asked.get(name), self._profiles.get(name)
        kind = self._source.schema.field(name).type
        role = Role(None, "not chosen") if asked is None else self._use(name, kind, asked, profile)
        if role.kind is None and asked not in (None, "auto"):
            raise ValueError(
                f"Column {name!r} cannot be used as it is: {role.reason}. Convert it to numbers, "
                f"leave it out, or name it in {self._options.name('categorical')}."
            )
        if profile is None or not is_text(kind):
            return role
        plain = self._plain_type(profile)
        is_label = role.kind == "category" or _IDENTIFIER.search(name)
        return replace(role, plain_type=None if is_label and plain != pa.int64() else plain)

    def _use(self, name: str, kind: Any, asked: str, profile: Profile | None) -> Role:
        auto = asked == "auto"
        if pa.types.is_null(kind) or (profile is not None and profile.present == 0):
            return (
                Role(None, "empty")
                if auto
                else Role("category" if asked == "category" else "number")
            )
        if asked == "category" and profile is not None:
            return self._category(name, profile)
        if auto and name in self._source.indices:
            return Role(None, "a data frame's index")
        if auto and _IDENTIFIER.search(name):
            return Role(None, "an identifier or a code, by its name")
        if profile is None:
            if pa.types.is_temporal(kind):
                return Role(None, "dates or times")
            numeric = pa.types.is_floating(kind) or pa.types.is_decimal(kind) or kind == pa.bool_()
            return Role("number") if numeric else Role(None, f"type {kind}")
        if profile.levels and {level.lower() for level in profile.levels} <= {"true", "false"}:
            return Role("flag")
        if 2 * profile.dates > profile.present:
            return Role(None, "dates or times")
        labels = pa.types.is_dictionary(kind) and asked != "number"
        if (
            "word" not in profile.first
            and not labels
            and not (auto and "padded" in profile.first and "fraction" not in profile.first)
        ):
            if auto and (reason := _not_a_quantity(name, profile)):
                return Role(None, reason)
            return Role("number", decimal=self._decimal(name, profile))
        if asked == "number" or (profile.mixed and not labels):
            option = self._options.name
            raise ValueError(
                f"Column {name!r} should hold numbers, but has {profile.first['word']}. If that "
                f"means a missing value, add it to {option('na_values')}. Otherwise mend it, or "
                f"name the column in {option('categorical')} or {option('exclude')}."
            )
        count = len(profile.levels)
        if auto and (not profile.few_levels or (count > 3 and 2 * count > profile.present)):
            amount = f"{count:,}" if profile.few_levels else f"over {MOST_LEVELS}"
            return Role(None, f"identifiers or free text, with {amount} different values")
        return self._category(name, profile)

    def _category(self, name: str, profile: Profile) -> Role:
        if not profile.few_levels:
            raise ValueError(
                f"Column {name!r} has over {MAX_COLUMNS:,} levels, which is the limit."
            )
        spellings: dict[str, str] = {}
        for level in sorted(profile.levels):
            key = " ".join(normalize("NFKC", level).casefold().rstrip(".").split())
            if spellings.setdefault(key, level) != level and self._source.team.rank == 0:
                warnings.warn(
                    f"Column {name!r} has both {spellings[key]!r} and {level!r}. They count as "
                    "different levels.",
                    stacklevel=2,
                )
                break
        return Role("category", levels=tuple(sorted(profile.levels)))

    def _decimal(self, name: str, profile: Profile) -> str:
        first, given = profile.first, self._options.decimal
        option = self._options.name("decimal")
        fitting = [mark for mark in given or ".," if f"not {mark}" not in first]
        if not fitting and given:
            raise ValueError(f"Column {name!r} has {first[f'not {given}']}, against {option}.")
        if not fitting:
            raise ValueError(
                f"Column {name!r} mixes decimal points and commas: {first['not ,']}, and "
                f"{first['not .']}. Write its numbers one way."
            )
        if "marked" not in first:
            return ""
        if len(fitting) == 1:
            return fitting[0]
        if len(self._marks) == 1:  # the other columns settle it
            return next(iter(self._marks))
        if name in self._decimals:  # as in the training files
            return self._decimals[name]
        if "fancy" not in first and not self._semicolons:
            return "."
        raise ValueError(
            f"Column {name!r} has {first['marked']}, whose mark may be a decimal one or may group "
            f"thousands. Set {option} to '.' or to ','."
        )

    def _plain_type(self, profile: Profile) -> Any:
        first = profile.first
        if profile.present == 0 or first.keys() & {"fancy", "padded", "huge", "signed"}:
            return None
        if "fraction" not in first:
            return pa.float64() if "pointed" in first else pa.int64()
        doubtful = "not ," not in first and (self._semicolons or "," in self._marks)
        return None if doubtful or self._options.decimal == "," else pa.float64()


def _needs_profile(kind: Any) -> bool:
    return is_text(kind) or pa.types.is_dictionary(kind) or pa.types.is_integer(kind)


def _not_a_quantity(name: str, profile: Profile) -> str | None:
    count, low, high = profile.present, profile.low, profile.high
    if "huge" in profile.first:
        return "identifiers, by their length"
    if "fraction" in profile.first or low > high:
        return None
    days = all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", f"{v:.0f}") for v in (low, high))
    if days or (_DATE.search(name) and (low >= 19_000_101 or 190_001 <= low <= high <= 210_012)):
        return "dates or times"
    if low >= 10**14:
        return "identifiers, by their length"
    counter = high - low + 1 == count and abs(profile.total / count - (low + high) / 2) < 1e-6
    return "row numbers" if counter and count >= 8 else None
