"""What a cell's text means: missing, a number under one of two conventions, or a date."""

import re
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._utils.types import Arrow

_WORDS = ["na", "n/a", "n.a.", "nan", "-nan", "null", "nil", "<na>", "#na", "#n/a", "(null)"]
MISSING = frozenset(
    [spelling for word in _WORDS for spelling in (word, word.upper(), word.title())]
    + ["", "NaN", "-NaN", "NaT", "None", "-", "--", "–", "—", "?", ".", "\\N", "missing"]
    + ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
)

_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY_SIGNS = "$€£¥₹"
_CURRENCY = f"[{_CURRENCY_SIGNS}][ \u00a0]?"
UNITS = "%" + _CURRENCY_SIGNS
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
    "|januar|februar|mai|juni|juli|maio|mayo|marzo|mars|junio|julio|(?:sept|nov)embre)"
)
_YEAR, _DAY = r"(?:1[5-9]|2[01])\d\d", r"[0-3]?\d(?:st|nd|rd|th)?"
_TIME = r"[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:[a-z]{1,4}|[-+][\d:]+))*"
# What can only be a date, and then what may also be a label: a version, a season or a ratio.
DATE = (
    rf"(?i)^(?:(?:[a-z]+,? )?(?:{_YEAR}[-/.][01]?\d[-/.]{_DAY}|{_DAY}[-/.]{_DAY}[-/.]{_YEAR}"
    rf"|{_DAY}/{_DAY}/\d\d|(?:{_DAY}[-. ]*)?{_MONTH}[-.,/ ]*(?:{_DAY},? +(?:{_TIME} )?)?{_YEAR}"
    rf"|{_DAY}[-. ]*{_MONTH}[-.,/ ]*\d\d)(?:(?:T|,? +){_TIME})?"
    rf"|{_YEAR}\d{{4}}T\d.*|\d\d?:\d\d:\d\d(?:\.\d+)?)$"
)
LIKE_DATE = (
    rf"(?i)^(?:{_DAY}[-.]{_DAY}[-.]\d\d(?: +{_TIME})?|{_TIME}|{_YEAR}[-/][01]\d|[01]?\d/{_YEAR}"
    rf"|{_MONTH}[-.,/ ]+\d\d?|{_DAY}[-. ]+{_MONTH})$"
)


def _number_pattern(decimal: str) -> str:
    mark, group = re.escape(decimal), "[" + ("," if decimal == "." else ".") + _SPACES + "]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}(?:{mark}[0-9]*)?"
    digits = rf"(?:{grouped}|(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    amount = rf"(?:{_CURRENCY}-?)?{digits}(?:[ {_SPACES[1:3]}]?(?:%|{_CURRENCY}))?"
    return rf"^(?:[-+−]?{amount}|(?:{_CURRENCY})?\({amount}\)|{amount}-|[-+]?(?i:inf|infinity))$"


NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}
_ANY_NUMBER = re.compile("|".join(NUMBER.values()))


def is_number(cell: str) -> bool:
    return _ANY_NUMBER.match(cell) is not None


def is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


@cache
def _value_set(words: frozenset[str]) -> Arrow:
    return pa.array(sorted(words), pa.string())


def labels(column: Arrow, missing: frozenset[str]) -> Arrow:
    """A column as trimmed text, with null for each spelling of a missing value."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, _value_set(missing)), None, text)


def plain_numbers(text: Arrow, kind: Arrow) -> Arrow:
    """The text as numbers if it is all written as programs write them, and otherwise None."""
    try:
        text[:64].cast(kind)  # a cast that fails is slow, so fail early
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def numbers(text: Arrow, decimal: str) -> Arrow:
    """Float64 from the result of `labels`. What is no number becomes null."""
    if decimal == "." and (plain := plain_numbers(text, pa.float64())) is not None:
        return plain
    text = pc.if_else(pc.match_substring_regex(text, NUMBER[decimal]), text, None)
    sign = pc.if_else(pc.match_substring_regex(text, r"^[^0-9]*[-−(]|-$"), -1.0, 1.0)
    scale = pc.if_else(pc.match_substring(text, "%"), 100.0, 1.0)
    bare = pc.replace_substring_regex(text, rf"[^-+0-9A-Za-z{decimal}]", "")
    bare = pc.replace_substring(pc.utf8_trim(bare, "-+"), ",", ".")
    return pc.divide(pc.multiply(bare.cast(pa.float64()), sign), scale)


def number_of(cell: str, usual_mark: str) -> float | None:
    """One cell's number, if it is one. `usual_mark` counts only if it could have either."""
    for mark in (usual_mark, ".", ","):
        if re.match(NUMBER[mark], cell.strip()):
            return numbers(pa.array([cell.strip()]), mark)[0].as_py()
    return None
