"""How to read a source."""

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stablefit._data.encoder import POLICIES
from stablefit._utils.messages import option
from stablefit._utils.urls import plain
from stablefit._utils.validation import check_choice, check_number

MAX_INPUT_COLUMNS = 16_384
RANK = "{rank}"


@dataclass(eq=False, repr=False, kw_only=True)
class Options:
    """The keywords of `Stream`, which explains them."""

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing: str = "error"
    na_values: Sequence[str] = ()
    keep_values: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    verbose: bool | None = None

    def __post_init__(self) -> None:
        for name in ("columns", "exclude", "categorical", "na_values", "keep_values"):
            if (items := getattr(self, name)) is not None or name != "columns":
                several = isinstance(items, Iterable) and not isinstance(items, str)
                setattr(self, name, [str(item) for item in (items if several else [items])])
        check_choice(self.missing, option("missing"), POLICIES)
        if self.decimal is not None:
            check_choice(self.decimal, option("decimal"), [".", ","])
        for name in ("header", "quoting"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise ValueError(f"{name} must be True, False or None; got {value!r}.")
        for name in ("skip_rows", "skip_footer"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), option(name), 0, 10_000, integer=True)
        mark = self.delimiter
        if mark is not None and not (
            isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'
        ):
            raise ValueError(f"{option('delimiter')} must be one character; got {mark!r}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except (LookupError, TypeError):
            raise ValueError(f"{option('encoding')} is unknown: {self.encoding!r}.") from None


def as_paths(data: object) -> list[str] | None:
    items = data if isinstance(data, list | tuple) and data else [data]
    paths = [plain(item) for item in items if isinstance(item, str | os.PathLike)]
    return paths if len(paths) == len(items) else None
