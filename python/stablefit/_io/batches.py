"""Arrow batches on disk, for sources that can be read only once or are slow to read."""

import os
import tempfile
import weakref
from typing import Any

import pyarrow as pa

from stablefit._disk import explaining_scratch


def batch_rows(n_columns: int) -> int:
    return max(256, min(1 << 17, (1 << 21) // max(n_columns, 1)))


class BatchFile:
    """A temporary file that has no name. Every part of a source shares one."""

    def __init__(self) -> None:
        self._file: Any = None

    def put(self, batch: Any) -> tuple[int, int]:
        """Store a batch, and return the key for `get`."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        with explaining_scratch(tempfile.gettempdir()):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with its owner)
                weakref.finalize(self, self._file.raw.close)
            key = self._file.tell(), self._file.write(sink.getvalue())
            self._file.flush()
        return key

    def get(self, key: tuple[int, int]) -> Any:
        offset, size = key
        return pa.ipc.open_stream(os.pread(self._file.fileno(), size, offset)).read_next_batch()
