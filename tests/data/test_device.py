"""Rows that are held as a tensor. Tensors on the CPU stand in for a GPU's."""

import numpy as np
import pytest

from stablefit._backend import cuda
from stablefit._data.columns import InMemory
from stablefit._data.device import OnDevice, to_host

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (torch.float16, np.float32),
        (torch.bfloat16, np.float32),
        (torch.float32, np.float32),
        (torch.float64, np.float64),
        (torch.int32, np.float64),
        (torch.bool, np.float64),
    ],
    ids=str,
)
def test_a_tensor_becomes_float32_or_float64(given, expected):
    rows = OnDevice.of(torch.tensor([[1, 0], [0, 1], [1, 1]], dtype=given))
    assert (rows.shape, rows.dtype) == ((3, 2), expected)
    assert type(rows[1:]) is np.ndarray
    assert rows[1:].tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize("precision", [torch.float32, torch.float64], ids=str)
def test_a_tensor_is_detached_and_not_copied(precision):
    x = torch.ones(2, 2, dtype=precision, requires_grad=True)
    held = OnDevice.of(x).tensor
    assert held.data_ptr() == x.data_ptr()
    assert not held.requires_grad


@pytest.mark.parametrize(
    ("tensor", "got"),
    [
        (torch.ones(3), "torch.float32, (3,)"),
        (torch.ones(1, 2, 3), "torch.float32, (1, 2, 3)"),
        (torch.ones(2, 3, dtype=torch.complex64), "torch.complex64, (2, 3)"),
        (torch.eye(2).to_sparse(), "torch.float32, (2, 2)"),
    ],
)
def test_only_a_dense_real_matrix_is_taken(tensor, got):
    with pytest.raises(ValueError) as raised:
        OnDevice.of(tensor)
    assert str(raised.value) == f"X must be a dense, real matrix; got {got}."


def test_rows_are_read_from_the_copy_on_the_host_if_there_is_one():
    rows = OnDevice(torch.zeros(2, 1), host=np.array([[3.0], [4.0]]))
    assert rows[:].tolist() == [[3], [4]]
    assert rows.tensor.tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("value", "finite"), [(3e38, True), (np.inf, False), (-np.inf, False), (np.nan, False)]
)
def test_one_value_that_is_not_finite_is_found(value, finite):
    assert OnDevice(torch.tensor([[1, 2], [value, 3]])).is_finite() is finite


def test_only_tensors_are_moved_to_the_host():
    moved = to_host(torch.tensor([1.0, 2.0], requires_grad=True))
    assert (type(moved), moved.tolist()) == (np.ndarray, [1, 2])
    for other in (None, "column", [1, 2], np.ones(2)):
        assert to_host(other) is other


def test_a_tensor_on_a_gpu_stays_there(monkeypatch):
    assert type(InMemory(torch.ones(3, 2)).matrix) is np.ndarray
    monkeypatch.setattr(cuda, "holds", torch.is_tensor)
    source = InMemory(torch.tensor([[1.0, 2], [3, 4]]))
    assert isinstance(source.matrix, OnDevice)
    assert next(source.batches(["x1"])).column("x1", False).tolist() == [2, 4]
    for shape in [(0, 2), (2, 0), (0,)]:
        with pytest.raises(ValueError, match="at least one row and one column"):
            InMemory(torch.ones(shape))
