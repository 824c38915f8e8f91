"""Which files a path stands for."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stablefit._io.text.guess import typed_names
from stablefit._utils.messages import warn
from stablefit._utils.types import Arrow

PARQUET = (".parquet", ".pq")
_FAMILIES = [PARQUET, (".csv", ".tsv", ".csv.gz", ".tsv.gz"), (".npy",), (".mat",)]
_NOTES = re.compile(r"(?i)^(readme|licen[cs]e)|\.(md|names|json|crc|html?|sf)$")


class File(NamedTuple):
    path: Path
    constants: dict[str, Arrow]  # from its key=value folders
    is_parquet: bool = False  # or else its first bytes tell


def magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(6)


def files(path: Path) -> list[File]:
    """A file, or a folder's tables in natural order."""
    if path.is_file():
        return [File(path, {}, path.suffix.lower() in PARQUET)]
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_dir():
        raise ValueError(f"{path} is a pipe or a device. Save it to a file first.")
    inside = [f.relative_to(path) for f in path.rglob("*") if f.is_file() and f.stat().st_size]
    inside = [found for found in inside if not any(p.startswith(("_", ".")) for p in found.parts)]
    families = {found: _family(path / found) for found in inside}
    family = next((family for family in _FAMILIES if family in families.values()), None)
    if family is None:
        raise ValueError(f"{path} holds no Parquet, CSV, TSV or .npy file.")
    if others := sorted(f for f in inside if families[f] != family and not _NOTES.search(f.name)):
        warn(
            f"{path} has {len(others):,} file(s) of another kind, such as {others[0]}, which were "
            "not read. To read them, name them as inputs."
        )
    tables = [found for found in inside if families[found] == family]
    tables.sort(key=lambda found: re.sub(r"\d+", lambda m: m[0].zfill(30), str(found)))
    pairs = [dict(unquote(p).split("=", 1) for p in f.parent.parts if "=" in p) for f in tables]
    columns = {key: typed_names([own.get(key) for own in pairs]) for key in set().union(*pairs)}
    return [
        File(path / found, {key: columns[key][i] for key in pairs[i]}, family is PARQUET)
        for i, found in enumerate(tables)
    ]


def _family(path: Path) -> tuple[str, ...] | None:
    named = next((family for family in _FAMILIES if path.name.lower().endswith(family)), None)
    return named or (PARQUET if magic(path).startswith(b"PAR1") else None)
