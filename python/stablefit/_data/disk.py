"""Arrays larger than memory: temporary files, memory maps, and passes over blocks of rows."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from stablefit._backend import _native
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor

SMALL_BYTES = 1 << 26  # an array up to this size may as well stay in memory
_WORTH_A_THREAD = 1 << 21  # a write of this many bytes or more runs in the background
_MOST_STREAMS = 32  # a matrix of up to this many columns may be stored column by column


class Lazy:
    """An array that is computed on demand: `lazy[rows]` is `make(a[rows], b[rows], ...)`."""

    def __init__(self, make: Callable[..., Any], *sources: "RowArray | Tensor") -> None:
        self.make, self.sources = make, sources
        empty = self[:0]
        self.dtype, self.shape = empty.dtype, (len(sources[0]), *empty.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        return self.make(*(source[rows] for source in self.sources))

    def __reduce__(self) -> tuple[object, ...]:
        # Rows on a GPU come back as plain ones, which any machine can read.
        return Lazy, (self.make, *self.sources)

    def if_large(self) -> "RowArray":
        """Itself if it is large or empty, and otherwise the computed array.

        An empty one stays lazy because its rows may be elsewhere, as on Spark's driver.
        """
        return self[:] if 0 < np.prod(self.shape) * self.dtype.itemsize <= SMALL_BYTES else self


RowArray: TypeAlias = Array | Lazy


@contextmanager
def explaining_scratch() -> Iterator[None]:
    """Make an error from a temporary file name the folder, and say how to choose another."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write temporary data in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR "
            "to a folder with room.",
        ) from None


class Spool:
    """Collects blocks of rows into one array, in memory or in an anonymous temporary file.

    The first block sets the type. A large block is written while the caller makes the next, so it
    must not change afterwards. Given `most_rows`, an upper bound on the rows, a narrow matrix is
    stored column by column. Parquet decodes it and the kernels read it that way.
    """

    def __init__(self, on_disk: bool, *row_shape: int, most_rows: int | None = None) -> None:
        self._row_shape = row_shape
        self._count = 0
        self._dtype: np.dtype = np.dtype(np.float64)
        # The rows that each column has room for, if the file is stored column by column.
        self._height = most_rows if on_disk and sum(row_shape) <= _MOST_STREAMS else None
        self._blocks: list[Array] = []
        self._writer = ThreadPoolExecutor(1)  # its thread starts on demand, and ends with it
        self._pending: Future[None] | None = None
        with explaining_scratch():
            self._file = tempfile.TemporaryFile() if on_disk else None  # noqa: SIM115

    def __len__(self) -> int:
        return self._count

    def append(self, block: Array) -> None:
        start = self._reserve(len(block), block.dtype)
        if self._file is None:
            return self._blocks.append(block)
        if block.size and not block.flags.c_contiguous and block.ndim == 2:
            block = _native.features(block, None)  # a fast transposition
        self._write({start * math.prod(self._row_shape): block})

    def append_columns(self, columns: list[Array], dtype: type) -> None:
        if self._height is None:
            return self.append(np.array(columns, dtype).T)
        start = self._reserve(len(columns[0]), np.dtype(dtype))
        if self._count > self._height:
            raise ValueError("The input changed while it was being read.")
        self._write({j * self._height + start: column for j, column in enumerate(columns)})

    def _reserve(self, n_rows: int, dtype: np.dtype) -> int:
        """Count `n_rows` more rows, and return the position of the first."""
        self._dtype = self._dtype if self._count else dtype
        self._count += n_rows
        return self._count - n_rows

    def _write(self, pieces: dict[int, Array]) -> None:
        """Write each piece at its position in the file, which is counted in values."""
        file, dtype = self._file, self._dtype
        assert file is not None

        def write() -> None:
            with explaining_scratch():
                for position, piece in pieces.items():
                    file.seek(position * dtype.itemsize)
                    file.write(np.ascontiguousarray(piece, dtype).data)
                file.flush()

        self._wait()
        if sum(piece.nbytes for piece in pieces.values()) < _WORTH_A_THREAD:
            return write()
        self._pending = self._writer.submit(write)

    def _wait(self) -> None:
        if self._pending is not None:
            self._pending.result()

    def finish(self) -> Array:
        """All the rows as one array. On disk that is a memory map, which keeps the file alive."""
        shape = (self._count, *self._row_shape)
        with self._file or nullcontext():
            self._wait()
            if 0 in shape:
                return np.empty(shape, self._dtype)
            if self._file is not None:
                return self._map(self._file, shape)
        return self._blocks[0] if len(self._blocks) == 1 else np.concatenate(self._blocks)

    def _map(self, file: IO[bytes], shape: tuple[int, ...]) -> Array:
        if self._height is None:
            return np.asarray(np.memmap(file, self._dtype, "r+", shape=shape))
        columns = np.memmap(file, self._dtype, "r+", shape=(shape[1], self._height))
        return np.asarray(columns).T[: self._count]


def join(blocks: Iterable[Array], length: int, *, on_disk: bool) -> Array:
    """One float64 vector from its blocks. `on_disk` lets a large one go to a temporary file."""
    if on_disk and 8 * length > SMALL_BYTES:
        spool = Spool(on_disk)
        for block in blocks:
            spool.append(np.asarray(block, np.float64))
        return spool.finish()
    joined, start = np.empty(length), 0
    for block in blocks:
        joined[start : start + len(block)] = block
        start += len(block)
    return joined


def mappings(array: object) -> list[mmap.mmap]:
    """The shared memory maps behind an array."""
    if isinstance(array, Lazy):
        return [found for source in array.sources for found in mappings(source)]
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            # A copy-on-write map would lose its changes if its pages were released.
            return [] if array.mode == "c" else [array.base]
        array = array.base
    return []


def release(*arrays: object) -> None:
    """Drop the pages of large memory maps from this process. The system may still cache them."""
    for array in arrays:
        for mapping in mappings(array):
            if len(mapping) > SMALL_BYTES // 4:
                mapping.madvise(mmap.MADV_DONTNEED)


def row_blocks(*arrays: Any, step: int = 1 << 20) -> Iterator[tuple[Any, ...]]:
    """One pass over the arrays: yield the same `step` rows of each, and None for None.

    Memory maps are released after each block, so only one block is resident at a time.
    """
    for start in range(0, len(arrays[0]), step):
        yield tuple(None if array is None else array[start : start + step] for array in arrays)
        release(*arrays)
