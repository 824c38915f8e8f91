"""What a cell's text means: missing, a number under one of two conventions, or a date."""

import re
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_WORDS = ["na", "n/a", "n.a.", "nan", "-nan", "null", "nil", "<na>", "#na", "#n/a", "(null)"]
MISSING = frozenset(
    [spelling for word in _WORDS for spelling in (word, word.upper(), word.title())]
    + ["", "NaN", "-NaN", "NaT", "None", "-", "--", "–", "—", "?", ".", "\\N", "missing"]
    + ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
)

_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY = "[$€£¥₹][ \u00a0]?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = (
    r"(?i)^(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{8}T\d|\d{1,2}:\d\d|\d{4}[-/]\d\d$|\d\d?/\d{4}$"
    rf"|(?:[a-z]+,? )?(?:\d\d?[-. ]+{_MONTH}|{_MONTH})[-.,/ ]+\d)"
)


def _number_pattern(decimal: str) -> str:
    mark, group = re.escape(decimal), "[" + ("," if decimal == "." else ".") + _SPACES + "]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}}(?:{mark}[0-9]*)?"
    digits = rf"(?:{grouped}|(?:[0-9]+(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    amount = rf"(?:{_CURRENCY}-?)?{digits}(?:[ {_SPACES[1:3]}]?(?:%|{_CURRENCY}))?"
    return rf"^(?:[-+−]?{amount}|(?:{_CURRENCY})?\({amount}\)|{amount}-|[-+]?(?i:inf|infinity))$"


NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def is_text(kind: Any) -> bool:
    return bool(
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    )


@cache
def _value_set(words: frozenset[str]) -> Any:
    return pa.array(sorted(words), pa.string())


def labels(column: Any, missing: frozenset[str]) -> Any:
    """Any column as trimmed text, with null for each spelling of a missing value."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, _value_set(missing)), None, text)


def plain_numbers(text: Any, kind: Any) -> Any:
    """The text as numbers if it is all written as programs write them, and otherwise None."""
    try:
        text[:64].cast(kind)  # a cast that fails is slow, so fail early
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def numbers(text: Any, decimal: str) -> Any:
    """Float64 from the result of `labels`. What is no number becomes null."""
    if decimal == "." and (plain := plain_numbers(text, pa.float64())) is not None:
        return plain
    text = pc.if_else(pc.match_substring_regex(text, NUMBER[decimal]), text, None)
    sign = pc.if_else(pc.match_substring_regex(text, r"^[^0-9]*[-−(]|-$"), -1.0, 1.0)
    scale = pc.if_else(pc.match_substring(text, "%"), 100.0, 1.0)
    bare = pc.replace_substring_regex(text, rf"[^-+0-9A-Za-z{decimal}]", "")
    bare = pc.replace_substring(pc.utf8_trim(bare, "-+"), ",", ".")
    return pc.divide(pc.multiply(bare.cast(pa.float64()), sign), scale)
