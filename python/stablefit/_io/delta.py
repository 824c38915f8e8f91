"""Delta Lake tables, which deltalake reads."""

import os
import re
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import dataset, fs

from stablefit._io.batches import BatchFile
from stablefit._io.file import naming
from stablefit._io.fragments import BatchesFragment, Fragment
from stablefit._io.lake import DatasetFragment, batches_of, check_pages
from stablefit._utils import urls
from stablefit._utils.extras import require
from stablefit._utils.types import Arrow

if TYPE_CHECKING:
    from deltalake import DeltaTable


def delta_fragment(
    table: "DeltaTable | str", store: BatchFile, index: int = 0, count: int = 1
) -> Fragment | None:
    """The current rows of a DeltaTable, or of the one at a path or URL."""
    location = table if isinstance(table, str) else table.table_uri
    label = urls.shown(location)
    require("deltalake", "delta", f"Reading the Delta table {label}")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError, DeltaProtocolError

    with urls.hiding_secrets(location):
        try:
            table = DeltaTable(table) if isinstance(table, str) else table
            try:
                return DatasetFragment(_dataset(table), label, "Delta", index, count)
            except DeltaProtocolError:  # deletion vectors or renamed columns need a scan
                return None if index else _scanned(table, label, store)
        except (DeltaError, OSError) as error:
            cause = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())  # it comes in colour
            cause = f"access was denied. {cause}" if urls.is_denial(error) else cause
            raise ValueError(f"Cannot read the Delta table {label}: {cause}") from None


def _dataset(table: "DeltaTable") -> Arrow:
    times = dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us")
    found, files = table.to_pyarrow_dataset(parquet_read_options=times), _DataFiles(table)
    fragments = [
        found.format.make_fragment(*files.locate(each.path), each.partition_expression)
        for each in found.get_fragments()
    ]
    return dataset.FileSystemDataset(fragments, found.schema, found.format)


def _scanned(table: "DeltaTable", label: str, store: BatchFile) -> Fragment:
    """deltalake's scan verifies no checksum, so Arrow reads the files first."""
    files, parquet = _DataFiles(table), dataset.ParquetFileFormat()
    with naming(label):
        for path in files.paths:
            check_pages(parquet.make_fragment(*files.locate(path)))
    return BatchesFragment(batches_of(table.scan()), label, store, "Delta")


class _DataFiles:
    """Where the paths in a table's log lead. A shallow clone's are URLs, into another table."""

    def __init__(self, table: "DeltaTable") -> None:
        self._root, self._options = urls.plain(table.table_uri), table._storage_options
        added = pa.table(table.get_add_actions())
        self.paths = [unquote(path) for path in added["path"].to_pylist()]
        self._sizes: dict[str, dict[str, int]] = {}  # by store; they save a request for each file
        for path, size in zip(self.paths, added["size_bytes"].to_pylist(), strict=True):
            root, within = self._split(path)
            self._sizes.setdefault(root, {})[within] = size
        self._stores: dict[str, Arrow] = {"": fs.LocalFileSystem()}

    def locate(self, path: str) -> tuple[str, Arrow]:
        """The path within an Arrow file system, and that."""
        from deltalake.fs import DeltaStorageHandler

        root, within = self._split(path)
        if root not in self._stores:
            is_alike = urlsplit(root).scheme == urlsplit(self._root).scheme
            options = self._options if is_alike else None  # they may hold credentials
            handler = DeltaStorageHandler(root, options, self._sizes.get(root))
            self._stores[root] = fs.PyFileSystem(handler)
        return within, self._stores[root]

    def _split(self, path: str) -> tuple[str, str]:
        """The URL of the table or the bucket, or "" for the disk; and the path from there."""
        path = re.sub("^file:(//)?", "", path)
        if in_bucket := re.fullmatch(r"(\w+://[^/]*)/(.*)", path):
            return in_bucket[1], in_bucket[2]
        if path.startswith("/") or not urls.is_url(self._root):
            return "", os.path.join(self._root, path)
        return self._root, path
