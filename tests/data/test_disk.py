"""Lazy arrays, spools and memory maps."""

import errno
import mmap
import pickle
import tempfile
import threading

import numpy as np
import pytest

from stablefit._data import disk
from stablefit._data.disk import Lazy, Spool, join, mappings, release, row_blocks

on_disk_or_not = pytest.mark.parametrize("on_disk", [False, True])


@pytest.fixture
def mapped(tmp_path):
    """Opens a file of the numbers 0 to 1,023 as a memory map of 8,192 bytes."""
    np.arange(1024.0).tofile(tmp_path / "numbers")
    return lambda mode="r": np.memmap(tmp_path / "numbers", np.float64, mode)


def test_a_lazy_array_computes_only_the_rows_asked_for():
    lengths = []

    def pair(a, b):
        lengths.append(len(a))
        return np.column_stack([a, b]).astype(np.float32)

    lazy = Lazy(pair, np.arange(5), np.arange(10, 15))
    assert (len(lazy), lazy.shape, lazy.dtype) == (5, (5, 2), np.float32)
    assert lazy[1:3].tolist() == [[1, 11], [2, 12]]
    assert lazy[np.array([4])].tolist() == [[4, 14]]
    assert lengths == [0, 2, 1]


def test_an_unpickled_lazy_array_takes_its_length_from_its_sources():
    lazy = Lazy(np.subtract, np.empty(0), np.empty(0))
    lazy.sources = np.array([5.0, 7.0]), np.array([1.0, 2.0])
    copy = pickle.loads(pickle.dumps(lazy))
    assert copy.shape == (2,)
    assert copy[:].tolist() == [4, 5]


@pytest.mark.parametrize(("n_rows", "stays_lazy"), [(0, True), (1, False), (4, False), (5, True)])
def test_only_a_large_or_empty_array_stays_lazy(monkeypatch, n_rows, stays_lazy):
    monkeypatch.setattr(disk, "SMALL_BYTES", 48)
    lazy = Lazy(np.negative, np.ones((n_rows, 3), np.float32))
    assert (lazy.if_large() is lazy) == stays_lazy
    assert lazy.if_large()[:].tolist() == [[-1, -1, -1]] * n_rows


@on_disk_or_not
def test_a_spool_joins_its_blocks_in_order(on_disk):
    spool = Spool(on_disk, 2)
    spool.append(np.array([[1, 2]], np.float32))
    spool.append(np.empty((0, 2), np.float32))
    spool.append(np.array([[3, 4], [5, 6]], np.float32, order="F"))
    spool.append_columns([np.array([7.0]), np.array([8.0])], np.float32)
    assert len(spool) == 4
    result = spool.finish()
    assert result.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert (type(result), result.dtype) == (np.ndarray, np.float32)
    assert len(mappings(result)) == on_disk
    assert result.flags.writeable


def test_one_block_in_memory_is_not_copied():
    spool, block = Spool(False), np.ones(3)
    spool.append(block)
    assert spool.finish() is block


def test_the_first_block_sets_the_type_of_the_file():
    spool = Spool(True)
    spool.append(np.array([1, 2], np.float32))
    spool.append(np.array([3, 9, 4], np.float64)[::2])
    result = spool.finish()
    assert (result.tolist(), result.dtype) == ([1, 2, 3, 4], np.float32)


@on_disk_or_not
def test_a_spool_without_rows_or_columns_is_empty(on_disk):
    result = Spool(on_disk, 3).finish()
    assert (result.shape, result.dtype) == ((0, 3), np.float64)
    spool = Spool(on_disk, 0)
    spool.append(np.empty((2, 0), np.float32))
    result = spool.finish()
    assert (result.shape, result.dtype) == ((2, 0), np.float32)


@pytest.mark.parametrize(("most_rows", "strides"), [(None, (8, 4)), (3, (4, 12)), (5, (4, 20))])
def test_a_bound_on_the_rows_stores_columns_one_after_another(most_rows, strides):
    spool = Spool(True, 2, most_rows=most_rows)
    spool.append_columns([np.array([1.0, 2.0]), np.array([4.0, 5.0])], np.float32)
    spool.append_columns([np.array([3.0]), np.array([6.0])], np.float32)
    result = spool.finish()
    assert result.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert result.strides == strides


@pytest.mark.parametrize(("width", "by_columns"), [(32, True), (33, False)])
def test_a_wide_matrix_is_stored_by_rows(width, by_columns):
    spool = Spool(True, width, most_rows=2)
    spool.append_columns([np.array([j, -j]) for j in range(width)], np.float64)
    result = spool.finish()
    assert result[:, -1].tolist() == [width - 1, 1 - width]
    assert result.flags.f_contiguous == by_columns


def test_more_rows_than_the_bound_are_refused_on_disk_only():
    columns = [np.array([1.0, 2.0, 3.0])]
    with pytest.raises(ValueError, match=r"^The input changed while it was being read\.$"):
        Spool(True, 1, most_rows=2).append_columns(columns, np.float64)
    spool = Spool(False, 1, most_rows=2)
    spool.append_columns(columns, np.float64)
    assert spool.finish().tolist() == [[1], [2], [3]]


class WatchedFile:
    """A temporary file that notes the thread of each write, and can be made to fail."""

    def __init__(self, file):
        self.file, self.in_background, self.is_full = file, [], False

    def __getattr__(self, name):
        return getattr(self.file, name)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.file.close()

    def write(self, data):
        self.in_background.append(threading.current_thread() is not threading.main_thread())
        if self.is_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return self.file.write(data)


@pytest.fixture
def file(monkeypatch, tmp_path):
    """The next spool's file. Writes of two float64 values or more go to the background."""
    with (tmp_path / "spool").open("w+b") as real:
        watched = WatchedFile(real)
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: watched)
        monkeypatch.setattr(disk, "_WORTH_A_THREAD", 16)
        yield watched


def test_large_blocks_are_written_in_the_background(file):
    spool = Spool(True)
    for block in ([1.0], [2.0, 3.0], [4.0], [5.0, 6.0, 7.0]):
        spool.append(np.array(block))
    assert spool.finish().tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert file.in_background == [False, True, False, True]
    assert file.closed


@pytest.mark.parametrize("next_step", [Spool.finish, lambda spool: spool.append(np.ones(1))])
def test_a_failed_background_write_is_raised_by_the_next_step(file, next_step):
    spool, file.is_full = Spool(True), True
    spool.append(np.ones(2))
    with pytest.raises(OSError, match=r"No space left on device\. Set TMPDIR") as raised:
        next_step(spool)
    assert raised.value.errno == errno.ENOSPC
    assert file.in_background == [True]


def test_a_missing_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError) as raised:
        Spool(True)
    assert raised.value.strerror == (
        f"Cannot write temporary data in {tmp_path / 'absent'}: No such file or directory. "
        "Set TMPDIR to a folder with room."
    )
    assert len(Spool(False)) == 0


@pytest.mark.parametrize(
    ("on_disk", "small_bytes", "is_mapped"),
    [(True, 31, True), (True, 32, False), (False, 0, False)],
)
def test_only_a_large_vector_is_joined_on_disk(monkeypatch, on_disk, small_bytes, is_mapped):
    monkeypatch.setattr(disk, "SMALL_BYTES", small_bytes)
    blocks = np.array([1], np.float32), np.array([2, 3]), np.array([0.1])
    joined = join(iter(blocks), 4, on_disk=on_disk)
    assert (joined.tolist(), joined.dtype) == ([1, 2, 3, 0.1], np.float64)
    assert bool(mappings(joined)) == is_mapped


def test_maps_are_found_behind_views_and_lazy_arrays(mapped):
    first, second = mapped(), mapped("r+")
    view = np.asarray(first).reshape(-1, 2)[3:].T
    assert mappings(view) == [first.base]
    nested = Lazy(np.add, Lazy(np.multiply, first, np.ones(1024)), second)
    assert mappings(nested) == [first.base, second.base]
    for in_memory in (None, np.ones(3), first.copy(), mapped("c")):
        assert mappings(in_memory) == []


@pytest.mark.parametrize(("length", "advice"), [(100, []), (101, [mmap.MADV_DONTNEED] * 2)])
def test_only_large_maps_are_released(monkeypatch, length, advice):
    given = []

    class Map(bytes):
        madvise = given.append

    monkeypatch.setattr(disk, "SMALL_BYTES", 400)
    monkeypatch.setattr(disk, "mappings", lambda array: [Map(length)])
    release(np.ones(1), np.ones(1))
    assert given == advice


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_releasing_a_map_loses_no_change(monkeypatch, mapped, mode):
    monkeypatch.setattr(disk, "SMALL_BYTES", 0)
    array = mapped(mode)
    array[1] = -1
    release(array)
    assert array[:3].tolist() == [0, -1, 2]


def test_a_pass_takes_the_same_rows_of_each_array_and_releases_them(monkeypatch):
    released = []
    monkeypatch.setattr(disk, "release", lambda *arrays: released.append(len(arrays)))
    blocks = row_blocks(np.arange(5), None, Lazy(np.negative, np.arange(5)), step=2)
    assert [(a.tolist(), none, b.tolist(), len(released)) for a, none, b in blocks] == [
        ([0, 1], None, [0, -1], 0),
        ([2, 3], None, [-2, -3], 1),
        ([4], None, [-4], 2),
    ]
    assert released == [3, 3, 3]
    assert list(row_blocks(np.empty((0, 2)))) == []
