"""Which files a path or a URL stands for."""

import re
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from stablefit._io.file import KINDS, File, named_kind
from stablefit._io.table_formats import check_holds_none, check_lies_in_none
from stablefit._io.text.guess import typed_names
from stablefit._utils import urls
from stablefit._utils.messages import warn

_NOTES = re.compile(r"(?i)^(readme|licen[cs]e)|\.(md|names|json|crc|html?|sf)$")


def files(location: str) -> list[File]:
    """A file, a Delta table, or a folder's tables in natural order."""
    root = File(location, *urls.locate(location)) if urls.is_url(location) else File(location)
    with urls.explaining(location) if root.store else nullcontext():
        sizes = _listing(root)
        check_lies_in_none(root, is_folder=sizes is not None)
        if sizes is None:
            return [root]
        if any(name.startswith("_delta_log/") for name in sizes):
            return [replace(root, is_delta=True)]
        check_holds_none(root, list(sizes))
        visible = [name for name in sizes if sizes[name] and not re.search(r"(^|/)[_.]", name)]
        return _tables_among(root, visible)


def _listing(root: File) -> dict[str, int] | None:
    """The sizes of the files under a folder, or None for a file."""
    if root.store is not None:
        if root.store.info(root.path)["type"] == "file":
            return None
        found = root.store.find(root.path, detail=True).items()
        return {name[len(root.path) :].lstrip("/"): info["size"] for name, info in found}
    if (path := Path(root.label)).is_file():
        return None
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_dir():
        raise ValueError(f"{path} is a pipe or a device. Save it to a file first.")
    return {str(f.relative_to(path)): f.stat().st_size for f in path.rglob("*") if f.is_file()}


def _tables_among(root: File, names: list[str]) -> list[File]:
    kinds = {name: named_kind(name) or root.below(name).kind() for name in names}
    kind = next((kind for kind in KINDS if kind in kinds.values()), None)
    if kind is None:
        raise ValueError(f"{root.label} holds no Parquet, CSV, TSV, Arrow, JSON or .npy file.")
    others = [n for n in names if kinds[n] != kind and not _NOTES.search(n.rpartition("/")[2])]
    if others:
        warn(
            f"{root.label} has {len(others):,} file(s) of another kind, such as {min(others)}, "
            "which were not read. To read them, name them as inputs."
        )
    tables = [name for name in names if kinds[name] == kind]
    tables.sort(key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(30), name))
    pairs = [dict(unquote(p).split("=", 1) for p in n.split("/")[:-1] if "=" in p) for n in tables]
    columns = {key: typed_names([own.get(key) for own in pairs]) for key in set().union(*pairs)}
    return [
        replace(root.below(name), constants={key: columns[key][i] for key in pairs[i]})
        for i, name in enumerate(tables)
    ]
