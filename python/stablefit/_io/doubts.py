"""Telling of each column that is left out unasked, or is read in a doubtful way.

Nothing here changes how a column is read. Every message names the option that decides.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from stablefit._io.plan import ColumnUse
from stablefit._io.survey import Survey
from stablefit._io.tally import Tally
from stablefit._io.text import values
from stablefit._io.text.guess import Profile
from stablefit._utils.messages import find_columns, option, warn
from stablefit._utils.warning_classes import ColumnWarning

_FEW_LEVELS = 20
_TWO_CHOICES = re.compile(r"([1-9]\d?)(?:,([1-9]\d?))?")


def tell(left_out: Iterable[ColumnUse], doubts: Iterable[str]) -> None:
    for message in [*_of_left_out(left_out), *doubts]:
        warn(message, ColumnWarning)


def _of_left_out(columns: Iterable[ColumnUse]) -> Iterator[str]:
    """One message for all the columns that share a reason."""
    groups = defaultdict(list)
    for column in columns:
        groups[column.reason, _way_to_use(column)].append(repr(column.name))
    for (reason, way), names in groups.items():
        subject = "Column {} is" if len(names) == 1 else "Columns {} are"
        yield (
            f"{subject.format(', '.join(names))} left out: {reason}. {way}To leave a column out "
            f"with no warning, name it in {option('exclude')}."
        )


def _way_to_use(column: ColumnUse) -> str:
    kind = column.holds.kind if column.holds else ""
    if column.reason == "empty":
        return ""
    if kind.startswith("type"):
        return "To use one, convert it to numbers or labels. "
    if kind == "dates":
        return f"To use one, convert it to numbers or name it in {option('categorical')}. "
    return f"To use one, name it in {option('columns')} or {option('categorical')}. "


def of_missing_codes(survey: Survey) -> Iterator[str]:
    """A code such as -999,900 is one of two numbers, unless something shows the decimal mark."""
    if survey.guesser().usual_mark or survey.fitted_decimals:
        return
    for code in survey.options.na_values:
        grouped, fraction = (values.number_of(code, mark) for mark in ".,")
        if "," in code and grouped != fraction:
            yield (
                f"{option('na_values')} has {code!r}, which is taken as {grouped:g}. If it means "
                f"{fraction:g}, write that, or set {option('decimal')} to ','."
            )


def of_reading(
    column: ColumnUse, tally: Tally, demand: str, survey: Survey, marks: Counter[str]
) -> Iterator[str]:
    """The doubts about one column. `demand` is what the user asked of it, as in `choose`.

    `marks` counts the columns that can only have a decimal point, and only a comma.
    """
    if column.holds and column.holds.doubt:
        yield _may_be_labels(column, column.holds.doubt)
    if not column.used:
        return
    if column.is_category:
        yield from _of_labels(column, tally, demand)
    elif column.from_text and demand == "use":
        first = survey.profiled[column.name].first
        if "padded" in first and "fraction" not in first and column.name in _chosen(survey):
            yield (
                f"Column {column.name!r} has {first['padded']}, which is read as a number because "
                f"{option('columns')} names it. If it is a code, name it in "
                f"{option('categorical')} too."
            )
    elif column.from_text:
        profile = survey.profiled[column.name]
        yield from _of_units(column, profile, demand)
        if demand == "auto":
            yield from _of_guessed_numbers(column, profile, survey, marks)


def _chosen(survey: Survey) -> list[str]:
    return find_columns(survey.options.columns or (), survey.source.names, option("columns"))


def _may_be_labels(column: ColumnUse, example: str) -> str:
    return (
        f"Column {column.name!r} has values such as {example!r}, which may be labels. It is now "
        f"'{column.treatment}'. If they are, name it in {option('categorical')}."
    )


def _of_labels(column: ColumnUse, tally: Tally, demand: str) -> Iterator[str]:
    name = column.name
    if pair := like_spellings(tally.levels):
        yield (
            f"Column {name!r} has both {pair[0]!r} and {pair[1]!r}. They count as different levels."
        )
    if demand != "category" and column.n_levels > _FEW_LEVELS and tally.are_numbers:
        yield (
            f"Column {name!r} holds numbers as strings, and each of the {column.n_levels:,} is a "
            f"level. If they are quantities, convert them. If they are labels, name the column in "
            f"{option('categorical')}."
        )
    are_codes = all(re.fullmatch("[A-Z]{2,4}", level) for level in tally.levels)
    for word in sorted(tally.dropped_words):
        if word != "NA" or are_codes:  # among codes it may be Namibia or North America
            yield (
                f"Column {name!r} has {word!r}, which counts as missing, so those rows are "
                f"dropped. If it is a label, name it in {option('keep_values')}. If not, name it "
                f"in {option('na_values')}."
            )


def like_spellings(levels: Iterable[str]) -> tuple[str, str] | None:
    """The first two labels that differ only in case, spaces or a last full stop."""
    spellings: dict[str, str] = {}
    for level in sorted(levels):
        key = " ".join(normalize("NFKC", level).casefold().rstrip(".").split())
        if spellings.setdefault(key, level) != level:
            return spellings[key], level
    return None


def _of_units(column: ColumnUse, profile: Profile, demand: str) -> Iterator[str]:
    units = sorted(profile.units)
    if len(units) > 1:
        problem = f"mixes {units[0]} and {units[1]}, and its numbers are not converted"
    elif 0 < profile.units["%"] < profile.numbers:
        problem = "has numbers with % and without, and only the first are divided by 100"
    else:
        return
    way = f", or if that is right, name it in {option('columns')}" if demand == "auto" else ""
    yield f"Column {column.name!r} {problem}. Write them one way{way}."


def _of_guessed_numbers(
    column: ColumnUse, profile: Profile, survey: Survey, marks: Counter[str]
) -> Iterator[str]:
    name, delimiters = column.name, survey.source.delimiters
    if name not in survey.source.untyped:
        yield (
            f"Column {name!r} holds strings, which are read as numbers. Name it in "
            f"{option('columns')} if that is right, or in {option('categorical')} if they are "
            "labels."
        )
    elif survey.options.decimal or not column.decimal:
        return
    elif _has_an_odd_mark(column, profile, marks, ";" in delimiters):
        yield (
            f"Column {name!r} has {profile.first['marked']}, which is read as a number with a "
            f"decimal {'comma' if column.decimal == ',' else 'point'}, but may be a label or a "
            f"list. Name the column in {option('categorical')} if it is, or in "
            f"{option('columns')} if it holds numbers."
        )
    elif not marks and delimiters - {",", None}:
        yield (
            f"Column {name!r} has {profile.first['marked']}, whose point is read as a decimal one, "
            f"but may group thousands. Set {option('decimal')} to '.' or to ','."
        )


def _has_an_odd_mark(
    column: ColumnUse, profile: Profile, marks: Counter[str], semicolons: bool
) -> bool:
    """Whether other columns have the other mark, or its commas may join two choices, as 1,3."""
    if column.decimal == ".":
        return semicolons and 0 < marks["."] <= marks[","]
    choices = [_TWO_CHOICES.fullmatch(level) for level in profile.levels]
    are_lists = all(found and (not found[2] or int(found[1]) < int(found[2])) for found in choices)
    return marks["."] > 0 or (are_lists and not semicolons)
