"""Arrow batches on disk, for sources that can be read only once or are slow to read."""

import io
import os
import tempfile
import weakref
from typing import NamedTuple

import pyarrow as pa

from stablefit._data.disk import explaining_scratch
from stablefit._utils.types import Arrow


class Place(NamedTuple):
    """Where a batch starts."""

    label: str
    first_row: int
    is_text: bool

    def of(self, row: int) -> str:
        return f"data row {self.first_row + row + 1:,} of {self.label}"


def batch_rows(n_columns: int) -> int:
    return max(256, min(1 << 17, (1 << 21) // max(n_columns, 1)))


class BatchFile:
    """A temporary file that has no name. All fragments of a source share one."""

    def __init__(self) -> None:
        self._file: io.BufferedRandom | None = None

    def put(self, batch: Arrow) -> tuple[int, int]:
        """Store a batch, and return the key for `get`."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        with explaining_scratch():
            if self._file is None:
                self._file = tempfile.TemporaryFile("w+b")  # noqa: SIM115 (the finalizer closes it)
                weakref.finalize(self, self._file.raw.close)
            key = self._file.tell(), self._file.write(sink.getvalue())
            self._file.flush()
        return key

    def get(self, key: tuple[int, int]) -> Arrow:
        assert self._file is not None  # a key comes from `put`
        offset, size = key
        return pa.ipc.open_stream(os.pread(self._file.fileno(), size, offset)).read_next_batch()
