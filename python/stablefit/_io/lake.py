"""Fragments that other libraries read: Arrow datasets and files, and lazy frames."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import dataset

from stablefit._io.batches import batch_rows
from stablefit._io.file import File
from stablefit._io.fragments import Fragment, share
from stablefit._utils import urls
from stablefit._utils.types import Arrow


class DatasetFragment(Fragment):
    """Piece `index` of `count` of a pyarrow dataset's files."""

    def __init__(
        self, table: Arrow, label: str, format_name: str, index: int = 0, count: int = 1
    ) -> None:
        super().__init__(label, format_name)
        self.schemas, self._table = [table.schema], table
        _verify_checksums(table)
        if count > 1:
            found = list(table.get_fragments())
            own = [found[i] for i in share(range(len(found)), index, count)]
            self._table = dataset.FileSystemDataset(own, table.schema, table.format)

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        return self._table.to_batches(
            columns=columns,
            batch_size=batch_rows(len(columns)),
            batch_readahead=1,
            fragment_readahead=1,
            use_threads=False,
        )


class ArrowFileFragment(Fragment):
    """An Arrow IPC file or stream, or an ORC file."""

    def __init__(self, file: File, kind: str) -> None:
        super().__init__(file.label, "ORC" if kind == "orc" else "Arrow")
        self._file, self._is_stream = file, file.start().startswith(b"\xff")
        self._format = dataset.OrcFileFormat() if kind == "orc" else dataset.IpcFileFormat()
        with file.open() as opened:
            if self._is_stream:
                self.schemas = [pa.ipc.open_stream(opened).schema]
            else:
                self.schemas = [self._format.make_fragment(opened).physical_schema]

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        with self._file.open() as opened:
            if self._is_stream:
                yield from (batch.select(columns) for batch in pa.ipc.open_stream(opened))
            else:
                yield from self._format.make_fragment(opened).to_batches(
                    columns=columns, batch_size=batch_rows(len(columns)), use_threads=False
                )


def _verify_checksums(table: Arrow) -> None:
    """Switch it on in the Parquet options of a dataset or a fragment, which keep their others."""
    if isinstance(table, dataset.UnionDataset):
        for child in table.children:
            _verify_checksums(child)
    elif isinstance(table, dataset.FileSystemDataset | dataset.FileFragment) and isinstance(
        table.format, dataset.ParquetFileFormat
    ):
        table.format.default_fragment_scan_options.page_checksum_verification = True


def check_pages(fragment: Arrow) -> None:
    """Read a Parquet file through, only to verify its checksums."""
    _verify_checksums(fragment)
    for _ in fragment.to_batches(batch_readahead=1, use_threads=False):
        pass


def _scanned(scanner: Arrow) -> Iterator[Arrow]:
    """A scanner's options are fixed, so each of its files is verified by a read of its own."""
    checked = set()
    yield scanner.projected_schema.empty_table()
    for batch, fragment in scanner.scan_batches():
        if isinstance(fragment, dataset.ParquetFileFragment) and fragment.path not in checked:
            check_pages(fragment)
            checked.add(fragment.path)
        yield batch


def batches_of(lazy: Any) -> Iterator[Arrow]:
    """The batches of a polars lazy frame, or of anything with the Arrow stream interface."""
    with urls.hiding_secrets():
        try:
            if hasattr(type(lazy), "collect_batches"):
                yield lazy.clear().collect()
                yield from lazy.collect_batches(chunk_size=batch_rows(len(lazy.collect_schema())))
            elif isinstance(lazy, dataset.Scanner):
                yield from _scanned(lazy)
            else:
                reader = pa.RecordBatchReader.from_stream(lazy)
                yield reader.schema.empty_table()
                yield from reader
        except MemoryError:
            raise
        except Exception as error:  # each engine has errors of its own
            raise ValueError(f"Cannot read the {type(lazy).__name__}: {error}") from error
