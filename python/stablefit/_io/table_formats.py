"""Table formats, whose folders keep deleted rows and so must never be read as loose files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from stablefit._io.file import File
from stablefit._io.walk import children, status_of

_TABLES = {  # a file or folder that only such a table has
    "Delta Lake": r"_delta_log/",
    "Iceberg": r"metadata/[^/]*(metadata\.json|version-hint\.text)",
    "Hudi": r"\.hoodie/",
    "Paimon": r"snapshot/snapshot-\d",
    "Hive ACID": r"(base|(delete_)?delta_\d{7})_\d{7}[^/]*/",
}
_PARTITION = r"[^/]*=|(data|bucket-\d+)(/|$)"  # under a table. Hudi's may have any name


def check_holds_none(folder: File, names: list[str]) -> None:
    if found := _table_among(names, "(.*/)?"):
        kind, table = found
        raise ValueError(
            _message(folder.label, "holds" if table else "is", folder.below(table).label, kind)
        )


class Surroundings:
    """The folders above the inputs. Many inputs share them, so each is looked at once."""

    def __init__(self) -> None:
        self._is_folder: dict[str, bool] = {}

    def above(self, file: File) -> Iterator[tuple[File, str]]:
        """Each folder that a file is in, the nearest first, with the path from there to it."""
        if file.location.startswith(("http://", "https://")):
            return
        own = PurePosixPath(file.path) if file.store else Path(file.location).resolve()
        for folder in (folder for folder in own.parents if folder.name):
            between, path = str(own.relative_to(folder)), str(folder)
            location = re.sub(f"/{re.escape(between)}/?(?=$|[?]|::)", "", file.location, count=1)
            yield File(location, file.store, path) if file.store else File(path), between

    def has_folder(self, folder: File, name: str) -> bool:
        inner = folder.below(name)
        if inner.location not in self._is_folder:
            found = False
            with suppress(OSError):  # the right to read an input need not reach above it
                found = status_of(inner).kind == "directory"
            self._is_folder[inner.location] = found
        return self._is_folder[inner.location]

    def check_in_no_table(self, file: File, is_folder: bool) -> list[str]:
        """A partition is refused. For a file, or a folder that may be none, give a warning."""
        for folder, between in self.above(file):
            if found := _table_among(self._markers(folder), ""):
                kind, _ = found
                problem = _message(file.label, "is part of", folder.label, kind)
                if is_folder and (kind == "Hudi" or re.match(_PARTITION, between)):
                    raise ValueError(problem)
                return [problem]
        return []

    def _markers(self, folder: File) -> list[str]:
        names = [f"{name}/" for name in ("_delta_log", ".hoodie") if self.has_folder(folder, name)]
        for name in ("metadata", "snapshot"):
            if self.has_folder(folder, name):
                with suppress(OSError):
                    names += [f"{name}/{child.name}" for child in children(folder.below(name))]
        return names


def _table_among(names: list[str], above: str) -> tuple[str, str] | None:
    """A table format that these files belong to, and the table's folder."""
    for kind, marker in _TABLES.items():
        for found in filter(None, (re.match(f"({above}){marker}", name) for name in names)):
            return kind, found[1]
    return None


def _message(location: str, relation: str, table: str, kind: str) -> str:
    if kind == "Delta Lake":
        hint = "Give that folder"
    else:
        hint = "Read it with its own library and pass the Arrow batches, or use Spark"
    return (
        f"{location} {relation} the {kind} table {table.rstrip('/')}, whose files may hold deleted "
        f"rows. {hint}."
    )
