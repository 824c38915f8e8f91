"""Table formats, whose folders keep deleted rows and so must never be read as loose files."""

import os
import re
from pathlib import Path, PurePosixPath

from stablefit._io.file import File
from stablefit._utils.messages import warn

_TABLES = {  # a file or folder that only such a table has
    "Delta Lake": r"_delta_log/",
    "Iceberg": r"metadata/[^/]*(metadata\.json|version-hint\.text)",
    "Hudi": r"\.hoodie/",
    "Paimon": r"snapshot/snapshot-\d",
    "Hive ACID": r"(base|(delete_)?delta_\d{7})_\d{7}[^/]*/",
}
_INNER = r"=|^data$"  # the folders between a table and its files


def check_holds_none(folder: File, names: list[str]) -> None:
    if found := _table_among(names, "(.*/)?"):
        kind, table = found
        raise ValueError(
            _message(folder.label, "holds" if table else "is", folder.below(table).label, kind)
        )


def check_lies_in_none(root: File, is_folder: bool) -> None:
    """A partition is refused. A file may have been chosen with care, and gets a warning."""
    own = PurePosixPath(root.path) if root.store else Path(root.label).resolve()
    if root.label.startswith(("http://", "https://")) or not re.search(
        rf"{_INNER}|\.(parquet|orc)$", own.name
    ):
        return
    is_there = root.store.isdir if root.store else os.path.isdir
    for folder in (folder for folder in own.parents if folder.name):
        names = [f"{name}/" for name in ("_delta_log", ".hoodie") if is_there(f"{folder}/{name}")]
        if is_there(notes := f"{folder}/metadata"):
            inside = root.store.ls(notes, detail=False) if root.store else Path(notes).glob("*")
            names += [f"metadata/{PurePosixPath(path).name}" for path in inside]
        if found := _table_among(names, ""):
            problem = _message(root.label, "is part of", str(folder), found[0])
            if is_folder:
                raise ValueError(problem)
            return warn(problem)
        if not re.search(_INNER, folder.name):
            return


def _table_among(names: list[str], above: str) -> tuple[str, str] | None:
    """A table format that these files belong to, and the table's folder."""
    for kind, marker in _TABLES.items():
        for found in filter(None, (re.match(f"({above}){marker}", name) for name in names)):
            return kind, found[1]
    return None


def _message(location: str, relation: str, table: str, kind: str) -> str:
    cure = "Read it with its own library and pass the Arrow batches, or use Spark"
    cure = "Give that folder" if kind == "Delta Lake" else cure
    return (
        f"{location} {relation} the {kind} table {table.rstrip('/')}, whose files may hold deleted "
        f"rows. {cure}."
    )
