"""A file on disk or at a URL, and the format that it has."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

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
        if (named := named_kind(self.label)) == "parquet":
            return named
        start = self.start()
        found = next((kind for kind, (_, own) in KINDS.items() if start.startswith(own)), None)
        return found or (named if named in ("orc", "json", "jsonl") else None)

    def below(self, name: str) -> "File":
        return replace(self, label=f"{self.label.rstrip('/')}/{name}", path=f"{self.path}/{name}")


def named_kind(name: str) -> str | None:
    name = name.partition("?")[0] if name.startswith(("http://", "https://")) else name
    return next((k for k, (end, _) in KINDS.items() if re.search(f"(?i){end}$", name)), None)
