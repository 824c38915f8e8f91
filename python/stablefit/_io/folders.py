"""Which files a path or a URL stands for."""

import os
import re
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from stablefit._io.text.guess import typed_names
from stablefit._utils import urls
from stablefit._utils.messages import warn
from stablefit._utils.types import Arrow

# A folder is read as the first of these kinds that it has. Each has its names and first bytes.
_KINDS = {
    "parquet": (r"\.(parquet|pq)", (b"PAR1",)),
    "arrow": (r"\.(arrows?|feather|ipc)", (b"ARROW1", b"\xff\xff\xff\xff")),
    "orc": (r"\.orc", ()),
    "text": (r"\.[ct]sv(\.(gz|zst))?", ()),
    "jsonl": (r"\.(jsonl|ndjson)(\.(gz|zst))?", ()),
    "npy": (r"\.npy", (b"\x93NUMPY",)),
    "mat": (r"\.mat", (b"MATLAB",)),
    "json": (r"\.json(\.(gz|zst))?", ()),
}
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_NOTES = re.compile(r"(?i)^(readme|licen[cs]e)|\.(md|names|json|crc|html?|sf)$")
# Formats whose folders keep deleted rows, and a file or folder that only such a table has.
_TABLES = {
    "Delta Lake": r"_delta_log/",
    "Iceberg": r"metadata/[^/]*(metadata\.json|version-hint\.text)",
    "Hudi": r"\.hoodie/",
    "Paimon": r"snapshot/snapshot-\d",
    "Hive ACID": r"(base|(delete_)?delta_\d{7})_\d{7}[^/]*/",
}


@dataclass(frozen=True)
class File:
    label: str  # its path or URL
    store: Any = None  # for a URL: its file system,
    path: str = ""  # and its path in that
    constants: dict[str, Arrow] = field(default_factory=dict)  # from its key=value folders
    is_delta: bool = False  # a whole table

    def open(self) -> Arrow:
        if self.store is None:
            return pa.OSFile(os.fsencode(self.label))
        return pa.PythonFile(self.store.open(self.path, "rb"), "r")

    def unpacked(self) -> Arrow:
        start = self.start()
        codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
        return pa.input_stream(self.open(), compression=codec)

    def start(self) -> bytes:
        if self.store is not None:
            return self.store.cat_file(self.path, start=0, end=6)
        with open(self.label, "rb") as file:
            return file.read(6)

    def kind(self) -> str | None:
        """Its first bytes decide, and failing them its name, unless that says Parquet."""
        if (named := _named_kind(self.label)) == "parquet":
            return named
        start = self.start()
        found = next((kind for kind, (_, own) in _KINDS.items() if start.startswith(own)), None)
        return found or (named if named in ("orc", "json", "jsonl") else None)

    def below(self, name: str) -> "File":
        return replace(self, label=f"{self.label.rstrip('/')}/{name}", path=f"{self.path}/{name}")


def files(location: str) -> list[File]:
    """A file, a Delta table, or a folder's tables in natural order."""
    root = File(location, *urls.locate(location)) if urls.is_url(location) else File(location)
    with urls.explaining(location) if root.store else nullcontext():
        sizes = _listing(root)
        if problem := _around(root):
            (warn if sizes is None else _refuse)(problem)
        if sizes is None:
            return [root]
        if any(name.startswith("_delta_log/") for name in sizes):
            return [replace(root, is_delta=True)]
        if found := _table_among(list(sizes), "(.*/)?"):
            _refuse(_not_loose(location, "holds", root.below(found[1]).label, found[0]))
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
    kinds = {name: _named_kind(name) or root.below(name).kind() for name in names}
    kind = next((kind for kind in _KINDS if kind in kinds.values()), None)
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


def _named_kind(name: str) -> str | None:
    return next((k for k, (end, _) in _KINDS.items() if re.search(f"(?i){end}$", name)), None)


def _table_among(names: list[str], above: str) -> tuple[str, str] | None:
    """A table format that these files belong to, and the table's folder."""
    for kind, marker in _TABLES.items():
        for found in filter(None, (re.match(f"({above}){marker}", name) for name in names)):
            return kind, found[1]
    return None


def _around(root: File) -> str | None:
    """What is wrong, if it is a partition or a data file of a table."""
    own = PurePosixPath(root.path) if root.store else Path(root.label).resolve()
    for folder in own.parents if re.search(r"=|^data$|\.(parquet|orc)$", own.name) else ():
        marks = ["_delta_log", ".hoodie", "metadata"]
        if root.store:
            there = [m for m in marks if root.store.isdir(f"{folder}/{m}")]
            inside = root.store.ls(f"{folder}/metadata", False) if "metadata" in there else []
        else:
            there = [m for m in marks if os.path.isdir(f"{folder}/{m}")]
            inside = list(map(str, Path(folder).glob("metadata/*")))
        names = [f"{m}/" for m in there] + [f"metadata/{n.rpartition('/')[2]}" for n in inside]
        if found := _table_among(names, ""):
            return _not_loose(root.label, "is part of", str(folder), found[0])
        if not re.search("=|^data$", folder.name):
            break
    return None


def _not_loose(location: str, relation: str, table: str, kind: str) -> str:
    cure = "Read it with its own library and pass the Arrow batches, or use Spark"
    cure = "Give that folder" if kind == "Delta Lake" else cure
    return (
        f"{location} {relation} the {kind} table {table.rstrip('/')}, whose files may hold deleted "
        f"rows. {cure}."
    )


def _refuse(problem: str) -> None:
    raise ValueError(problem)
