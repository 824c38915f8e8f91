"""How to read a source."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

from stablefit._io.values import MISSING
from stablefit._validation import check_choice, check_number

MAX_INPUT_COLUMNS = 16_384
_FLAGS = {"na_values": "--na", "keep_values": "--keep", "y": "--by"}


@dataclass(frozen=True)
class Options:
    """The arguments of `Stream`."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: str = "error"
    na_values: Sequence[str] = ()
    keep_values: Sequence[str] = ()
    quoting: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    verbose: bool | None = None
    as_flags: bool = False  # whether messages spell options as the command does

    def __post_init__(self) -> None:
        check_choice(self.missing, self.name("missing"), ["error", "drop", "fill"])
        if self.decimal is not None:
            check_choice(self.decimal, self.name("decimal"), [".", ","])
        for option in ("header", "quoting"):
            if (value := getattr(self, option)) not in (None, True, False):
                raise ValueError(f"{option} must be True, False or None; got {value!r}.")
        for option in ("skip_rows", "skip_footer"):
            if getattr(self, option) is not None:
                check_number(getattr(self, option), self.name(option), 0, 10_000, integer=True)
        mark = self.delimiter
        if mark is not None and not (
            isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'
        ):
            raise ValueError(f"{self.name('delimiter')} must be one character; got {mark!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError):
            raise ValueError(f"{self.name('encoding')} is unknown: {self.encoding!r}.") from None

    @cached_property
    def missing_words(self) -> frozenset[str]:
        return MISSING.difference(self.keep_values).union(self.na_values)

    def either(self, option: str) -> str:
        """Both settings of a switch."""
        return f"--{option} or --no-{option}" if self.as_flags else f"{option}=True or False"

    def name(self, option: str, value: str | None = None) -> str:
        """An option, and perhaps a value for it, as this user would write it."""
        if not self.as_flags:
            return option if value is None else f"{option}={value!r}"
        flag = _FLAGS.get(option, "--" + option.replace("_", "-"))
        return flag if value is None else f"{flag} {value}"

    def find(self, wanted: Sequence[str], names: Sequence[str], option: str) -> list[str]:
        """The columns that an option names. The command's may be joined by commas."""
        known, found = set(names), []
        for item in wanted:
            found += item.split(",") if self.as_flags and item not in known else [item]
        for name in found:
            if name not in known:
                close = get_close_matches(name, names, 1)
                listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
                hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listed}."
                raise ValueError(f"{option} names {name!r}, which is not a column. {hint}")
        return list(dict.fromkeys(found))
