"""Arrays larger than memory: files with no name, and memory maps that give their pages back."""

import math
import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from stablefit._backend import _native
from stablefit._utils.types import Array

SMALL_BYTES = 1 << 26  # an array up to this size may as well stay in memory
_WORTH_A_THREAD = 1 << 21  # bytes
_MOST_STREAMS = 32  # columns that are read from disk side by side


class Lazy:
    """An array whose rows are made on demand, as make(the same rows of each source)."""

    def __init__(self, make: Callable[..., Any], *sources: "RowArray") -> None:
        self.make, self.sources = make, sources
        empty = self[:0]
        self.dtype, self.shape = empty.dtype, (len(sources[0]), *empty.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        return self.make(*(source[rows] for source in self.sources))

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self.make, *self.sources)  # on Spark's executors the sources gain their rows

    def if_large(self) -> "RowArray":
        """Itself, or the array that it stands for if that is small and its rows are here."""
        return self[:] if 0 < np.prod(self.shape) * self.dtype.itemsize <= SMALL_BYTES else self


RowArray: TypeAlias = Array | Lazy


@contextmanager
def explaining_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write temporary data in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR "
            "to a folder with room.",
        ) from None


class Spool:
    """Blocks of rows that add up to one array, in memory or in a temporary file with no name.

    The first block sets the type. A large block is written while the caller makes the next, so it
    must not change afterwards. Given `most_rows`, a narrow matrix lies on disk column by column,
    as Parquet decodes it and the kernels pack it.
    """

    def __init__(self, on_disk: bool, *row_shape: int, most_rows: int | None = None) -> None:
        self._row_shape, self._count, self._dtype = row_shape, 0, np.dtype(np.float64)
        self._height = most_rows if on_disk and sum(row_shape) <= _MOST_STREAMS else None
        self._blocks: list[Array] = []
        self._writer = ThreadPoolExecutor(1)  # its thread starts on demand, and ends with it
        self._pending: Future[None] | None = None
        with explaining_scratch():
            self._file: Any = tempfile.TemporaryFile() if on_disk else None  # noqa: SIM115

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

    def _reserve(self, n_rows: int, dtype: np.dtype[Any]) -> int:
        self._dtype = self._dtype if self._count else dtype
        self._count += n_rows
        return self._count - n_rows

    def _write(self, pieces: dict[int, Array]) -> None:
        """Each at its position, counted in values."""
        file, dtype = self._file, self._dtype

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
        shape = (self._count, *self._row_shape)
        with self._file or nullcontext():
            self._wait()
            if 0 in shape:
                return np.empty(shape, self._dtype)
            if self._height is not None:
                whole = np.memmap(self._file, self._dtype, "r+", shape=(shape[1], self._height))
                return np.asarray(whole).T[: self._count]
            if self._file is not None:
                return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=shape))
        return self._blocks[0] if len(self._blocks) == 1 else np.concatenate(self._blocks)


def join(blocks: Iterable[Array], length: int, *, on_disk: bool) -> Array:
    """One float64 vector from its blocks."""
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


def mappings(array: Any) -> list[mmap.mmap]:
    """The shared memory maps behind an array."""
    if isinstance(array, Lazy):
        return [found for source in array.sources for found in mappings(source)]
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return [] if array.mode == "c" else [array.base]  # "c" holds changes in its pages
        array = array.base
    return []


def release(*arrays: Any) -> None:
    """Take large maps' pages out of this process. The system keeps them while it has room."""
    for array in arrays:
        for mapping in mappings(array):
            if len(mapping) > SMALL_BYTES // 4:
                mapping.madvise(mmap.MADV_DONTNEED)


def walk(*arrays: Any, step: int = 1 << 20) -> Iterator[tuple[Any, ...]]:
    """Yield the same rows of each array, and None for None, holding one block at a time."""
    for start in range(0, len(arrays[0]), step):
        yield tuple(None if array is None else array[start : start + step] for array in arrays)
        release(*arrays)
