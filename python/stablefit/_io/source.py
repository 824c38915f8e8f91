"""Files, folders, arrays or batches as one table of Arrow batches."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from stablefit._io.batches import BatchFile
from stablefit._io.options import MAX_INPUT_COLUMNS, Options
from stablefit._io.parts import ArrayPart, BatchesPart, ParquetPart, matlab_table, share
from stablefit._io.text import TextPart
from stablefit._progress import progress_bar
from stablefit._team import Team
from stablefit._validation import check_width

RANK = "{rank}"
_FAMILIES = [(".parquet", ".pq"), (".csv", ".tsv", ".csv.gz", ".tsv.gz"), (".npy",), (".mat",)]

_NOTES = re.compile(r"(?i)^(readme|licen[cs]e)|\.(md|names|json|crc|html?|sf)$")


@dataclass(frozen=True)
class Place:
    """Where a batch starts."""

    label: str
    first_row: int

    def of(self, row: int) -> str:
        return f"data row {self.first_row + row + 1:,} of {self.label}"


class Source:
    """This rank's share of the rows, under the columns and types that all ranks agree on."""

    def __init__(self, data: Any, options: Options, team: Team) -> None:
        self.options, self.team, self._store = options, team, BatchFile()
        self.paths: list[Path] = []
        paths = _as_paths(data)
        if len(set(map(str, team.gather(paths)))) > 1:
            raise ValueError(
                f"Every rank must be given the same paths. For its own files, put {RANK} in them."
            )
        with team.together():
            self.parts = self._open(data) if paths is None else self._open_paths(paths)
        self.is_text = all(team.gather(all(isinstance(part, TextPart) for part in self.parts)))
        own = [(part.label, schema) for part in self.parts for schema in part.schemas]
        self.schema = _unify([entry for rank in team.gather(own) for entry in rank])
        self.names: list[str] = self.schema.names
        written = self.schema.pandas_metadata or {}
        self.indices = [name for name in written.get("index_columns", []) if name in self.names]
        self.categories = [
            c["field_name"] for c in written.get("columns", []) if c["pandas_type"] == "categorical"
        ]

    def batches(self, columns: list[str], activity: str) -> Iterator[tuple[Any, Place]]:
        wanted = pa.schema([self.schema.field(name) for name in columns])
        verbose = self.options.verbose if self.team.rank == 0 else False
        with progress_bar(verbose, desc=activity, unit=" rows", unit_scale=True) as bar:
            for part in self.parts:
                row = part.first_row
                with _naming(part.label):
                    for batch in filter(len, part.batches(columns)):
                        same = batch.schema.types == wanted.types
                        yield batch if same else batch.cast(wanted), Place(part.label, row)
                        row += len(batch)
                        bar.update(len(batch))

    def _open(self, data: Any) -> list[Any]:
        if isinstance(data, np.ndarray):
            return [ArrayPart(data, "X")]
        if hasattr(data, "shape"):
            data = [data]
        if not isinstance(data, Iterable):
            raise ValueError(
                f"source must be paths, an array or batches; got {type(data).__name__}."
            )
        return [BatchesPart(data, "the batches", self._store)]

    def _open_paths(self, paths: list[str]) -> list[Any]:
        """Ranks take consecutive runs of the files. With fewer files than ranks they split them."""
        rank, size = self.team.rank, self.team.size
        if any(RANK in path for path in paths):
            if not all(RANK in path for path in paths):
                raise ValueError(f"{RANK} must be in every input or in none.")
            paths, rank, size = [path.replace(RANK, str(rank)) for path in paths], 0, 1
        files = [entry for path in paths for entry in _files(Path(path))]
        self.paths = [*map(Path, paths), *(path for path, _ in files)]
        count = -(-size // len(files)) if files else 1
        pieces = [divmod(i, count) for i in share(range(len(files) * count), rank, size)]
        parts = [self._open_file(*files[i], index, count) for i, index in pieces]
        return [part for part in parts if part is not None]

    def _open_file(self, path: Path, constants: dict[str, str], index: int, count: int) -> Any:
        magic = _magic(path)
        with _naming(str(path)):
            if magic.startswith(b"PAR1") or path.suffix.lower() in _FAMILIES[0]:
                return ParquetPart(path, constants, index, count)
            if magic.startswith(b"\x93NUMPY"):
                try:
                    array = np.load(path, mmap_mode="r")
                except (ValueError, EOFError) as error:
                    raise ValueError(f"Cannot read {path}: {error}") from None
                return ArrayPart(array, str(path), index, count)
            if index > 0:
                return None
            if magic.startswith(b"MATLAB"):
                return BatchesPart([matlab_table(path)], str(path), self._store, "MATLAB")
            if magic.startswith(b"PK\3\4"):
                raise ValueError(f"{path} is a workbook or a zip file. Save its table as CSV.")
            return TextPart(path, magic.startswith(b"\x1f\x8b"), self.options, self._store)


def _as_paths(data: Any) -> list[str] | None:
    items = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return None


@contextmanager
def _naming(label: str) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise ValueError(f"Cannot read {label}: {error}") from None


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(6)


def _files(path: Path) -> list[tuple[Path, dict[str, str]]]:
    """A file, or a folder's tables in natural order, each with its key=value folders."""
    if path.is_file():
        return [(path, {})]
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    if not path.is_dir():
        raise ValueError(f"{path} is a pipe or a device. Save it to a file first.")
    inside = [
        found.relative_to(path)
        for found in path.rglob("*")
        if found.is_file() and found.stat().st_size
    ]
    inside = [found for found in inside if not any(p.startswith(("_", ".")) for p in found.parts)]
    families = [
        [
            found
            for found in inside
            if found.name.lower().endswith(family)
            or (family is _FAMILIES[0] and _magic(path / found).startswith(b"PAR1"))
        ]
        for family in _FAMILIES
    ]
    tables = next(filter(None, families), None)
    if tables is None:
        raise ValueError(f"{path} holds no Parquet, CSV, TSV or .npy file.")
    others = sorted(f for f in set(inside) - set(tables) if not _NOTES.search(f.name))
    if others:
        warnings.warn(
            f"{path} has {len(others):,} file(s) of another kind, such as {others[0]}, which were "
            "not read. To read them, name them as inputs.",
            stacklevel=2,
        )
    tables.sort(key=lambda found: re.sub(r"\d+", lambda m: m[0].zfill(30), str(found)))
    return [(path / found, _partition(found)) for found in tables]


def _partition(path: Path) -> dict[str, str]:
    pairs = (unquote(folder).split("=", 1) for folder in path.parent.parts if "=" in folder)
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _unify(schemas: list[tuple[str, Any]]) -> Any:
    """The first one's columns, in types that hold every part's values."""
    if not schemas or not schemas[0][1].names:
        raise ValueError("The input has no rows, or no columns.")
    first_label, first = schemas[0]
    check_width(len(first), MAX_INPUT_COLUMNS)
    for label, schema in schemas:
        name, count = Counter(schema.names).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{label} has {count} columns named {name!r}. Rename them.")
        if odd := sorted(set(schema.names) ^ set(first.names)):
            raise ValueError(
                f"{first_label} and {label} have different columns: {odd[0]!r} is in one only."
            )
    fields = []
    for name in first.names:
        kinds = list(dict.fromkeys(schema.field(name).type for _, schema in schemas))
        try:
            alone = [pa.schema([(name, kind)]) for kind in kinds]
            fields.append(pa.unify_schemas(alone, promote_options="permissive").field(0))
        except pa.ArrowException:
            fields.append(pa.field(name, pa.string()))
    return pa.schema(fields, first.metadata)
