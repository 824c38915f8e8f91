"""Warnings that point at the user's line, and options spelled as the user writes them."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from difflib import get_close_matches
from types import FrameType

# The command sets this, so that a message says `--missing drop` and not `missing='drop'`.
# It maps a Python parameter to its flag, where the running subcommand names the two differently.
AS_FLAGS: ContextVar[dict[str, str] | None] = ContextVar("as_flags", default=None)
_FLAGS = {"na_values": "--na", "keep_values": "--keep"}
_LIBRARY_FRAMES = {"stablefit", "sklearn", "joblib", "contextlib", "functools", "torch"}


def warn(message: str | Warning, category: type[Warning]) -> None:
    """Warn at the first caller outside this package and the libraries that wrap it."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def option(name: str, value: str | bool | None = None) -> str:
    """An option as the user would write it: `missing='drop'` in Python, or `--missing drop`."""
    if not (renamed := AS_FLAGS.get()):
        return name if value is None else f"{name}={value!r}"
    flag = (_FLAGS | renamed).get(name, "--" + name.replace("_", "-"))
    return flag if value in (None, True) else f"{flag} {value}"


def either(name: str) -> str:
    """Both settings of a boolean option, as the user would write them."""
    return f"--{name} or --no-{name}" if AS_FLAGS.get() else f"{name}=True or False"


def find_columns(wanted: Sequence[str], names: Sequence[str], asker: str) -> list[str]:
    """The `wanted` columns without repeats, after checking that each is among `names`.

    `asker` is the option that named them, for the error. On the command line one item may hold
    several names, joined by commas.
    """
    known, found = set(names), []
    for item in wanted:
        found += item.split(",") if AS_FLAGS.get() and item not in known else [item]
    for name in found:
        if name not in known:
            close = [other for other in names if other.casefold() == name.casefold()]
            close = close or get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {some(names, 20)}."
            raise ValueError(f"{asker} names {name!r}, which is not a column. {hint}")
    return list(dict.fromkeys(found))


def skipped_lines(files: Mapping[str, str]) -> list[str]:
    """From the skipped files and their reasons, a line for each reason."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in files.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Skipped {some(names)}: {reason}" for reason, names in by_reason.items()]


def counted(count: int, noun: str) -> str:
    """Such as "1 file" or "1,200 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[object], most: int = 5) -> str:
    """The first few names, quoted."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
