"""Rows in one process: blocks, weighted summaries and samples."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from stablefit._backend.packed import Packed
from stablefit._data import disk
from stablefit._data.device import OnDevice
from stablefit._data.disk import Lazy, mappings
from stablefit._data.rows import Rows


class ShortBlocks(Rows):
    step = 7


def numbered(n_rows):
    return np.arange(float(n_rows))[:, None]


def test_plain_rows_are_one_shard_in_the_first_process():
    rows = Rows(np.zeros((3, 2), np.float32))

    def work(shard, a, b):
        return shard.shard_number, a, b

    assert rows.reduce(work, 1, b=2) == rows.map(work, 1, b=2) == (0, 1, 2)
    assert rows.collect(work, 1, b=2) == [(0, 1, 2)]
    assert (rows.agree_on(lambda: 4), rows.lead(lambda: 5), rows.announce(6)) == (4, 5, 6)
    assert (rows.is_first, rows.is_whole, rows.is_packed) == (True, True, False)
    assert (rows.count, rows.total, rows.width, rows.dtype) == (3, 3, 2, np.float32)


@pytest.mark.parametrize(
    ("weights", "total", "effective"), [(None, 3, 3), (np.array([1.0, 0, 4]), 5, 25 / 17)]
)
def test_total_and_effective_count(weights, total, effective):
    rows = Rows(numbered(3), weights)
    assert (rows.count, rows.total) == (3, total)
    assert rows.effective_count() == pytest.approx(effective)


@pytest.mark.parametrize("width", [1, 3, 50, 1000, 4096])
def test_a_block_has_thousands_of_rows_but_little_memory(width):
    step = Rows(np.empty((0, width))).step
    assert isinstance(step, int)
    assert 4096 <= step <= 2**20
    assert step * width <= max(2**23, 4096 * width)
    assert step * width >= 2**20


def test_packed_blocks_are_sized_by_their_dense_columns():
    def step(n_dense):
        rest = csr_array((0, 4096))
        return Rows(Packed(np.empty((0, n_dense)), np.arange(n_dense), rest)).step

    assert 2**17 > step(0) > step(20) > step(200) > step(1000) == step(4096) == 4096
    assert isinstance(step(20), int)


def test_blocks_pair_the_rows_with_their_weights():
    blocks = ShortBlocks(numbered(9), np.arange(10.0, 19)).blocks()
    assert [(len(X), X[0, 0], w[0]) for X, w in blocks] == [(7, 0, 10), (2, 7, 17)]


@pytest.mark.parametrize("on_disk", [False, True])
def test_joined_values_are_on_disk_if_the_rows_are(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(disk, "SMALL_BYTES", 0)
    np.save(tmp_path / "X.npy", numbered(3))
    rows = Rows(np.load(tmp_path / "X.npy", mmap_mode="r" if on_disk else None))
    joined = rows.join([np.array([5.0, 6]), np.array([7.0])])
    assert (joined.tolist(), bool(mappings(joined))) == ([5, 6, 7], on_disk)


def test_new_weights_multiply_the_existing_ones():
    once = Rows(numbered(2)).weighted(np.array([2.0, 3]))
    assert once.sample_weight[:].tolist() == [2, 3]
    assert once.weighted(np.array([5.0, 7])).sample_weight[:].tolist() == [10, 21]


@pytest.fixture
def fake_gpu(monkeypatch):
    kernels = SimpleNamespace(
        upload=lambda X, device: (device, len(X)),
        moments=lambda tensor, weights, features: np.array([[2.0, 1], [1, 6]]),
    )
    monkeypatch.setitem(sys.modules, "stablefit._backend.cuda.fit", kernels)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_rows_are_copied_to_a_device_once(fake_gpu, n_rows):
    moved = Rows(numbered(n_rows)).on("first")
    assert isinstance(moved.X, OnDevice)
    assert moved.on_device() == (("first", n_rows), None)
    assert moved.on("second") is moved
    assert moved.weighted(np.full(n_rows, 3.0)).on_device()[1].tolist() == [3] * n_rows
    assert moved.moments().tolist() == [[1, 0.5], [0.5, 3]]


@pytest.mark.parametrize(("n_rows", "device"), [(2, None), (0, "first")])
def test_rows_stay_on_the_host_without_a_device_or_without_rows(fake_gpu, n_rows, device):
    rows = Rows(numbered(n_rows))
    assert rows.on(device) is rows


def test_only_packed_rows_are_unpacked():
    plain = Rows(np.eye(9))
    assert plain.unpacked() is plain
    unpacked = Rows(Packed.of(csr_array(plain.X))).unpacked()
    assert not unpacked.is_packed
    assert unpacked.X.tolist() == plain.X.tolist()


def test_in_memory_computes_lazy_rows_and_weights():
    rows = Rows(Lazy(np.negative, numbered(2)), Lazy(np.square, np.array([2.0, 3]))).in_memory()
    assert (rows.X.tolist(), rows.sample_weight.tolist()) == ([[0], [-1]], [4, 9])
    assert Rows(numbered(2)).in_memory().sample_weight is None


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "weights",
    [None, np.arange(24) % 5 / 8, np.r_[0.1, 0.2, 0.3, np.zeros(21)], np.r_[1, 1, 1, [1e-9] * 21]],
)
def test_distributions_hold_the_values_that_have_weight(packed, weights):
    X = np.zeros((24, 4))
    X[:3, 0], X[:, 1], X[[5, 7], 2] = [4, -1, 4], np.arange(24) % 3, [8, 9]
    w = np.ones(24) if weights is None else weights
    found = Rows(Packed.of(csr_array(X)) if packed else X, weights).distributions()
    for column, (values, masses) in zip(X.T, found, strict=True):
        assert values.tolist() == sorted(set(column[w > 0]))
        assert_allclose(masses, [w[column == value].sum() for value in values], rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_moments_are_weighted_means_of_products(weighted):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(20, 3)), rng.random(20) if weighted else None
    u = np.c_[np.ones(20), X]
    expected = np.average(u[:, :, None] * u[:, None], axis=0, weights=w)
    assert_allclose(ShortBlocks(X, w).moments(), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_mean_and_variance_combine_blocks_that_differ(weighted):
    values = np.linspace(3, 20, 200_000) ** 2
    w = np.maximum(np.linspace(-1, 1, len(values)), 0) if weighted else None
    mean = np.average(values, weights=w)
    expected = mean, np.average((values - mean) ** 2, weights=w)
    assert Rows(values[:, None], w).mean_and_variance(values) == pytest.approx(expected, 1e-10)


def test_equal_weights_have_exactly_no_variance():
    rows = Rows(numbered(999), np.random.default_rng(0).random(999))
    assert rows.mean_and_variance(np.ones(999)) == (1, 0)


@pytest.mark.parametrize("size", [3, 4])
def test_a_sample_of_few_rows_is_all_of_them_with_their_weights(size):
    sample = Rows(numbered(3), np.array([1.0, 0, 5])).sample(size)
    assert (sample.X.tolist(), sample.sample_weight.tolist()) == ([[0], [1], [2]], [1, 0, 5])
    assert Rows(numbered(3)).sample(size).sample_weight is None


@pytest.mark.parametrize("kind", [Rows, ShortBlocks])
@pytest.mark.parametrize("size", [1, 13, 39])
@pytest.mark.parametrize("weights", [None, np.arange(40) % 4 / 3])
def test_a_sample_takes_one_row_from_each_equal_share_of_the_weight(kind, size, weights):
    running = np.cumsum(np.ones(40) if weights is None else weights)
    marks = (np.arange(size) + np.random.default_rng(0).random(size)) / size * running[-1]
    sample = kind(numbered(40), weights).sample(size)
    assert sample.X[:, 0].tolist() == [np.argmax(running > mark) for mark in marks]
    assert sample.sample_weight is None


@pytest.mark.parametrize("n_rows", [32_768, 32_769])
def test_the_default_sample_has_at_most_32768_rows(n_rows):
    assert Rows(numbered(n_rows)).sample().count == 32_768
