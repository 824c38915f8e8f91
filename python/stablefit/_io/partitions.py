"""The columns that key=value folders add. Their values are written out as the folders have them."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._io.file import File
from stablefit._utils.types import Arrow

_MISSING = "__HIVE_DEFAULT_PARTITION__"
_CODE = r"(?i)^[-+]?(0[\dx]|nan|inf|\d+e\d)"


def with_constants(files: Sequence[File], names: Sequence[str]) -> list[File]:
    """The files with their folders' values. `names` are their paths below the inputs."""
    pairs = [_pairs(name) for name in names]
    columns, untyped = {}, set()
    for key in set().union(*pairs):
        text = pa.array([own.get(key) for own in pairs], pa.string())
        typed = _typed(text)
        if typed.cast(pa.string()) == text:
            columns[key] = typed
        else:  # such as 1.50, which is used as a number and written as it is
            columns[key] = text
            untyped.add(key)
    return [
        replace(file, constants={key: columns[key][i] for key in own}, untyped=frozenset(untyped))
        for i, (file, own) in enumerate(zip(files, pairs, strict=True))
    ]


def _pairs(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if value == _MISSING else unquote(value) for key, value in pairs}


def _typed(text: Arrow) -> Arrow:
    """The values in the first type that holds them all and keeps them apart, or else as labels."""
    if pc.any(pc.match_substring_regex(text, _CODE)).as_py():
        return text
    for kind in ("int64", "double", "bool", "date32", "timestamp[s]", "timestamp[us]"):
        try:
            typed = text.cast(kind)
        except pa.ArrowInvalid:
            continue
        return typed if len(typed.unique()) == len(text.unique()) else text
    return text
