import numpy as np
import pytest

from reference import decorrelation as reference
from stablefit import kernels
from support import TOLERANCE, assert_close, correlated, uneven_weights

X, W, SPECTRUM = correlated(50, 4), uneven_weights(50), correlated(8, 3).reshape(2, 4, 3)
CALLS = {
    "weighted_cov": [W],
    "decorrelation_loss_and_grad": [W],
    "decorrelation_grad_x": [W],
    "rff": [*SPECTRUM],
    "rff_loss_and_grad": [W, *SPECTRUM],
}


def array_from(name, *arguments, **options):
    result = getattr(kernels, name)(*arguments, **options)
    return result[1] if isinstance(result, tuple) else result


@pytest.mark.parametrize("name", CALLS)
def test_out_receives_the_result(name):
    expected = array_from(name, X, *CALLS[name])
    out = np.full_like(expected, np.nan)
    assert array_from(name, X, *CALLS[name], out=out) is out and np.array_equal(out, expected)
    frozen = np.broadcast_to(out, out.shape)
    for bad in (out[1:], out.astype(np.float32), out[::-1], frozen, out.tolist()):
        with pytest.raises(ValueError, match="out must be"):
            array_from(name, X, *CALLS[name], out=bad)


def test_out_may_not_overlap():
    with pytest.raises(ValueError, match="overlap"):
        kernels.decorrelation_loss_and_grad(X, W, out=W)


class Capsule:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("name", CALLS)
def test_dlpack(name):
    actual = array_from(name, *map(Capsule, [X, *CALLS[name]]))
    assert np.array_equal(actual, array_from(name, X, *CALLS[name]))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(300, 9), (2, 200), (131, 257), (300, 333)])
def test_the_covariance_in_either_type(simd, dtype, shape, order):
    scales = np.logspace(-12, 12, shape[1])
    rows = np.asarray((correlated(*shape) + 1000) * scales, dtype, order=order)
    w = uneven_weights(shape[0], dtype)
    expected = reference.cov(rows, w) / np.outer(scales, scales)
    for kind in (np.float32, np.float64):
        cov = kernels.weighted_cov(rows, w, dtype=kind)
        assert cov.dtype == kind and np.array_equal(cov, cov.T)
        assert_close(
            cov / np.outer(scales, scales), expected, max(TOLERANCE[dtype], TOLERANCE[kind])
        )


@pytest.mark.parametrize("p", [4, 300])
def test_covariances_that_cannot_be_given(p):
    rows = correlated(50, p)
    with pytest.raises(ValueError, match="overflows float32"):
        kernels.weighted_cov(rows * 1e30, W, dtype="float32")
    with pytest.raises(ValueError, match="dtype must be"):
        kernels.weighted_cov(rows, W, dtype=int)
    rows[7, 2] = np.nan
    with pytest.raises(ValueError, match="column 2, row 7"):
        kernels.weighted_cov(rows, W * (np.arange(50) != 7))
