import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reference import decorrelation as reference
from stablefit import kernels
from support import TOLERANCE, assert_close, correlated, finite_differences, uneven_weights


def arguments(n, p, k, dtype=np.float64):
    return (
        correlated(n, p, dtype),
        uneven_weights(n, dtype),
        *correlated(2 * p, k, dtype, 2).reshape(2, p, k) / 2,
    )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(3, 2, 1), (77, 3, 4), (1300, 17, 5), (700, 40, 7), (20, 30, 3)])
def test_it_matches_the_reference(simd, dtype, shape, order):
    X, w, *spectrum = arguments(*shape, dtype)
    z, groups = reference.rff(X, *spectrum), np.repeat(range(shape[1]), shape[2])
    in_w, in_z = reference.gradients(z, w, groups=groups)
    expected = reference.loss(z, w, groups=groups), in_w, reference.rff_grad(X, *spectrum, in_z)[0]
    actual = kernels._rff_loss(np.asarray(X, order=order), w, *spectrum, grad_w=True, grad_x=True)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, TOLERANCE[dtype])


def test_finite_differences():
    X, w, *spectrum = arguments(30, 3, 2)
    _, in_w, in_x = kernels._rff_loss(X, w, *spectrum, grad_w=True, grad_x=True)
    loss = kernels.rff_loss_and_grad
    assert_close(in_w, finite_differences(lambda at: loss(X, at, *spectrum)[0], w), 1e-6)
    assert_close(in_x, finite_differences(lambda at: loss(at, w, *spectrum)[0], X), 1e-6)


def test_threads_change_nothing():
    tall, wide, results = (
        arguments(20_000, 9, 3, np.float32),
        arguments(300, 500, 1, np.float32),
        [],
    )
    for count in (1, 3):
        with threadpool_limits(count):
            gradients = (
                kernels.rff_loss_and_grad(*tall)[1],
                kernels.decorrelation_loss_and_grad(*wide[:2])[1],
            )
            results.append([*gradients, kernels.weighted_cov(*wide[:2])])
    assert all(map(np.array_equal, *results))


@pytest.mark.parametrize("n", [5, 500])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_bad_values_are_located(n, bad):
    X, w, *spectrum = arguments(n, 3, 2)
    X[3, 1] = bad
    with pytest.raises(ValueError, match="column 1, row 3"):
        kernels.rff_loss_and_grad(X, w, *spectrum)
