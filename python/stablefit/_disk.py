"""Arrays larger than memory: files with no name, and memory maps that give their pages back."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stablefit._validation import Array

SMALL_BYTES = 1 << 26  # an array up to this size may as well stay in memory


class Lazy:
    """An array whose rows are made on demand, as make(the same rows of each source)."""

    def __init__(self, make: Callable[..., Array], *sources: Any) -> None:
        self.make, self.sources = make, sources
        empty = self[:0]
        self.dtype, self.shape = empty.dtype, (len(sources[0]), *empty.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Array:
        return self.make(*(source[rows] for source in self.sources))

    def if_large(self) -> Any:
        """Itself, or the array that it stands for if that is small."""
        return self if np.prod(self.shape) * self.dtype.itemsize > SMALL_BYTES else self[:]


@contextmanager
def explaining_scratch(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write temporary data in {folder}: {error.strerror}. Set TMPDIR to a folder "
            "with room.",
        ) from None


class Spool:
    """Blocks of rows that add up to one array, in a temporary file that has no name."""

    def __init__(self, dtype: Any, *row_shape: int) -> None:
        self._dtype, self._row_shape, self._count = dtype, row_shape, 0
        with explaining_scratch(tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (`finish` closes it)

    def append(self, block: Array) -> None:
        with explaining_scratch(tempfile.gettempdir()):
            self._file.write(np.ascontiguousarray(block, self._dtype).data)
            self._file.flush()
        self._count += len(block)

    def finish(self) -> Array:
        shape = (self._count, *self._row_shape)
        with self._file:
            if 0 in shape:
                return np.empty(shape, self._dtype)
            return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=shape))


def join(blocks: Iterable[Array], length: int, *, on_disk: bool) -> Array:
    """One float64 vector from its blocks."""
    if on_disk and 8 * length > SMALL_BYTES:
        spool = Spool(np.float64)
        for block in blocks:
            spool.append(block)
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
