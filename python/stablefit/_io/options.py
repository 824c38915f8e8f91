"""How to read a source."""

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stablefit._data.encoder import POLICIES
from stablefit._data.schema import Reading
from stablefit._utils.messages import option
from stablefit._utils.urls import plain
from stablefit._utils.validation import check_choice, check_number

MAX_INPUT_COLUMNS = 16_384
RANK = "{rank}"


class _Default(str):
    """An option's default, which can be told from the same value given on purpose."""


_MISSING = _Default("error")


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """The keywords of `Stream`, which explains them."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    outcome: str | Sequence[str] | None = None
    missing: str = _MISSING
    na_values: Sequence[str] = ()
    keep_values: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    header_rows: int | None = None
    quoting: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    verbose: bool | None = None
    _followed: Reading | None = field(default=None, init=False)  # the fit whose layout text takes

    def __post_init__(self) -> None:
        self.columns = None if self.columns is None else _as_strings(self.columns)
        self.exclude = _as_strings(self.exclude)
        self.categorical = _as_strings(self.categorical)
        self.na_values = _as_strings(self.na_values)
        self.keep_values = _as_strings(self.keep_values)
        check_choice(self.missing, option("missing"), POLICIES)
        if self.decimal is not None:
            check_choice(self.decimal, option("decimal"), [".", ","])
        for name, value in [("header", self.header), ("quoting", self.quoting)]:
            if value not in (None, True, False):
                raise ValueError(f"{name} must be True, False or None; got {value!r}.")
        for name, count in [("skip_rows", self.skip_rows), ("skip_footer", self.skip_footer)]:
            if count is not None:
                check_number(count, option(name), 0, 10_000, integer=True)
        if self.header_rows is not None:
            check_number(self.header_rows, option("header_rows"), 1, 100, integer=True)
            if self.header is False:
                raise ValueError(f"{option('header_rows')} needs a header, and there is none.")
        mark = self.delimiter
        if mark is not None and not (
            isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'
        ):
            raise ValueError(f"{option('delimiter')} must be one character; got {mark!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError):
            raise ValueError(f"{option('encoding')} is unknown: {self.encoding!r}.") from None

    @property
    def _outcomes(self) -> list[str]:
        if isinstance(self.outcome, list | tuple):
            return list(self.outcome)
        return [] if self.outcome is None else [self.outcome]  # type: ignore[list-item]

    @property
    def _has_missing_policy(self) -> bool:
        return not isinstance(self.missing, _Default)

    @property
    def _layout(self) -> dict[str, str | int]:
        """The options for the layout of text files that were given."""
        layout = {
            "delimiter": self.delimiter,
            "encoding": self.encoding,
            "header": self.header,
            "header_rows": self.header_rows,
            "quoting": self.quoting,
            "skip_rows": self.skip_rows,
            "skip_footer": self.skip_footer,
        }
        return {name: value for name, value in layout.items() if value is not None}


@dataclass(frozen=True)
class FitColumns:
    """What a fit's own arguments say of a source's columns."""

    y: str | None = None
    weight: str | None = None  # the existing weights
    label: str | None = None  # a column to use as a category, even if it is excluded
    reads_y: bool = True  # otherwise y is only kept out of the features
    matched: Sequence[object] | None = None  # a target's keys, if only those columns matter


def _as_strings(items: object) -> list[str]:
    """One value or several, as a list of text."""
    if isinstance(items, Iterable) and not isinstance(items, str):
        return [str(item) for item in items]
    return [str(items)]


def as_paths(data: object) -> list[str] | None:
    """The paths or URLs that `data` is, or None if it is anything else."""
    items = data if isinstance(data, list | tuple) and data else [data]
    paths = [plain(item) for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else None
