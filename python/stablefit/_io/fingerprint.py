"""What an input holds, in a few numbers, so that weights are never written beside other rows.

Files are compared by a checksum of all their bytes while that is cheap. Larger ones are compared by
their first and last bytes, their size and their times, among them one that no program can set.
"""

import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import dataset, fs

from stablefit._data.columns import as_frame, decoded
from stablefit._data.disk import row_blocks
from stablefit._io.batches import batch_rows
from stablefit._io.file import File, naming
from stablefit._io.fragments import as_table
from stablefit._io.walk import children, status_of
from stablefit._utils import urls
from stablefit._utils.types import Array, Arrow, TableLike

_WHOLE_BYTES = 1 << 24  # of all the files together
_END_BYTES = 1 << 15


class Mark(NamedTuple):
    label: str
    content: Hashable
    is_version: bool = False  # of a Delta table, whose older rows can still be read
    is_column: bool = False  # of a frame, which may gain columns and keep its rows


Fingerprint = dict[Hashable, Mark]


def check_same(then: Fingerprint, now: Fingerprint, versions_count: bool) -> None:
    for key, mark in then.items():
        if key not in now:
            raise changed(f"{mark.label} is gone")
        if now[key] != mark and (versions_count or not mark.is_version):
            raise changed(f"{mark.label} is not as it was")
    for key, mark in now.items():
        if key not in then and not mark.is_column:
            raise changed(f"{mark.label} is new")


def changed(how: str) -> ValueError:
    return ValueError(
        f"The input has changed since it was first read: {how}. The weights may belong to other "
        "rows, so nothing is written. Start again, with a new Stream."
    )


def of_files(files: Sequence[File], own: Collection[str]) -> Fingerprint:
    """Of the names of all the files, and of the content of those whose locations are `own`."""
    marks: Fingerprint = {}
    for file in files:
        content = _of_file(file, len(own)) if file.location in own else None
        marks[file.location] = Mark(file.label, content, is_version=file.is_delta)
    return marks


def _of_file(file: File, n_files: int) -> Hashable:
    if file.is_delta:
        names = (child.name for child in children(file.below("_delta_log")))
        return max((name for name in names if name.endswith(".json")), default="")
    status = status_of(file)
    if status.etag:
        return status.size, status.etag
    with naming(file.location):
        return _of_bytes(file.read, status.size, status.version, n_files)


def _of_bytes(
    read: Callable[[int, int], bytes], size: int | None, version: Hashable, n_files: int
) -> Hashable:
    if not size:
        return size, version
    if size <= max(_WHOLE_BYTES // n_files, 2 * _END_BYTES):
        return size, zlib.crc32(read(0, size))
    return size, version, zlib.crc32(read(0, _END_BYTES) + read(size - _END_BYTES, size))


def of_table(data: TableLike) -> Fingerprint:
    """Of a source that is not paths. A query or an iterator is read once, and so has none."""
    if isinstance(data, dataset.Dataset):
        with naming("the dataset"):
            return _of_dataset(data)
    marks: Fingerprint = {}
    is_list = isinstance(data, list | tuple)
    for number, item in enumerate(data if is_list else [data]):
        label = f"batch {number}" if is_list else "the table"
        if isinstance(item, np.ndarray):
            marks[number] = Mark(label, _of_array(item))
        elif as_frame(item) is not None:
            table = as_table(item, f"Batch {number}")
            marks[number] = Mark(label, len(table))
            for name, column in zip(table.column_names, table.columns, strict=True):
                content = _of_column(column.chunks)
                marks[number, name] = Mark(f"column {name!r} of {label}", content, is_column=True)
    return marks


def _of_dataset(table: Arrow) -> Fingerprint:
    if isinstance(table, dataset.UnionDataset):
        parts = enumerate(map(_of_dataset, table.children))
        return {(i, key): mark for i, marks in parts for key, mark in marks.items()}
    if not isinstance(table, dataset.FileSystemDataset) or table.filesystem is None:
        columns = (_of_column(batch.columns) for batch in table.to_batches(use_threads=False))
        return {0: Mark("the dataset", tuple(columns))}
    store, paths = table.filesystem, table.files
    if isinstance(store, fs.LocalFileSystem):
        return of_files([File(path) for path in paths], set(paths))
    return {path: Mark(urls.shown(path), _of_arrow_file(store, path, len(paths))) for path in paths}


def _of_arrow_file(store: Arrow, path: str, n_files: int) -> Hashable:
    with store.open_input_file(path) as file:

        def read(start: int, end: int) -> bytes:
            return file.read_at(end - start, start)

        return _of_bytes(read, file.size(), store.get_file_info(path).mtime_ns, n_files)


def _of_array(array: Array) -> Hashable:
    checksum = 0
    if array.ndim and array.size and not array.dtype.hasobject:
        for (block,) in row_blocks(array, step=batch_rows(array.size // len(array))):
            checksum = zlib.crc32(block.tobytes("A"), checksum)
    return array.shape, checksum


def _of_column(chunks: Iterable[Arrow]) -> int:
    """It goes by the values, since a buffer may hold anything under a null or past its end."""
    checksum = 0
    for chunk in chunks:
        with suppress(pa.ArrowException):  # bytes and nested values, which no weight comes from
            values = decoded(chunk)
            checksum = zlib.crc32(values.is_null().to_numpy(zero_copy_only=False).data, checksum)
            checksum = zlib.crc32(_as_bytes(values.drop_null()), checksum)
    return checksum


def _as_bytes(values: Arrow) -> memoryview:
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return values.to_numpy().data
    cells = pa.LargeListArray.from_arrays([0, len(values)], values.cast(pa.large_string()))
    return memoryview(pc.binary_join(cells, pa.scalar("\0", pa.large_string()))[0].as_buffer())
