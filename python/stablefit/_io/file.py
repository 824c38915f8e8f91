"""A file on disk or at a URL, and the format that it has."""

import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from stablefit._utils import urls
from stablefit._utils.types import Arrow

# A folder is read as the first of these kinds that it has. Each has its names and first bytes.
KINDS = {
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


@dataclass(frozen=True, repr=False)
class File:
    location: str  # its path or URL, which may hold credentials
    store: Any = None  # for a URL: its file system,
    path: str = ""  # and its path in that
    constants: dict[str, Arrow] = field(default_factory=dict)  # from its key=value folders
    untyped: frozenset[str] = frozenset()  # those of them that are text still to be parsed
    is_delta: bool = False  # a whole table

    @classmethod
    def at(cls, location: str) -> "File":
        return cls(location, *urls.locate(location)) if urls.is_url(location) else cls(location)

    @property
    def label(self) -> str:
        """What messages call it."""
        return urls.shown(self.location)

    def open(self) -> Arrow:
        if self.store is None:
            return pa.OSFile(os.fsencode(self.location))
        return pa.PythonFile(self.store.open(self.path, "rb"), "r")

    def unpacked(self) -> Arrow:
        start = self.start()
        codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
        return pa.input_stream(self.open(), compression=codec)

    def read(self, start: int, end: int) -> bytes:
        if self.store is not None:
            return self.store.cat_file(self.path, start=start, end=end)
        with open(self.location, "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def start(self) -> bytes:
        return self.read(0, 6)

    def kind(self) -> str | None:
        """Its first bytes decide, and failing them its name, unless that says Parquet."""
        if (named := named_kind(self.location)) == "parquet":
            return named
        start = self.start()
        found = next((kind for kind, (_, own) in KINDS.items() if start.startswith(own)), None)
        return found or (named if named in ("orc", "json", "jsonl") else None)

    def below(self, name: str) -> "File":
        path = posixpath.join(self.path, name)
        return replace(self, location=urls.joined(self.location, name), path=path)


def named_kind(location: str) -> str | None:
    name = urls.file_name(location)
    return next((k for k, (end, _) in KINDS.items() if re.search(f"(?i){end}$", name)), None)


@contextmanager
def naming(location: str) -> Iterator[None]:
    """Arrow's errors do not say which file they are about."""
    try:
        with urls.explaining(location) if urls.is_url(location) else nullcontext():
            yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        if str(error).startswith(("Cannot read", "Cannot open", "Cannot list")):
            raise
        with urls.hiding_secrets():  # a dataset may have been opened at a URL
            raise ValueError(f"Cannot read {urls.shown(location)}: {error}") from None
