"""The loss of matrices with more columns than rows."""

import numpy as np
import pytest
from scipy import sparse

from awkward import VALUES
from reference import decorrelation as reference
from stablefit import kernels
from support import TOLERANCE, assert_close, correlated, finite_differences, uneven_weights

GROUPS = {
    "none": lambda p: None,
    "neighbours": lambda p: np.arange(p) // 5,
    "scattered": lambda p: np.arange(p) % 50,
    "two": lambda p: np.arange(p) < 100,
    "one large and many small": lambda p: np.maximum(np.arange(p) // 3, 40),
}


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("kind", VALUES)
def test_any_values_with_any_groups(dtype, kind, groups):
    X = VALUES[kind](np.random.default_rng(0).standard_normal((16, 600))).astype(dtype)
    w, pairs = np.ones(16), {"groups": GROUPS[groups](600)}
    loss, in_w = kernels.decorrelation_loss_and_grad(X, **pairs)
    expected_in_w, expected_in_x = reference.gradients(X, w, **pairs)
    assert_close(loss, reference.loss(X, w, **pairs), TOLERANCE[dtype])
    assert_close(in_w, expected_in_w, TOLERANCE[dtype])
    assert_close(kernels.decorrelation_grad_x(X, **pairs), expected_in_x, TOLERANCE[dtype])


@pytest.mark.parametrize("groups", GROUPS)
def test_set_aside_columns_match_finite_differences(simd, groups):
    X, w, pairs = correlated(3, 130), uneven_weights(3), {"groups": GROUPS[groups](130)}
    X[:, 7] *= 3000
    in_w = finite_differences(lambda v: kernels.decorrelation_loss(X, v, **pairs), w)
    in_x = finite_differences(lambda Z: kernels.decorrelation_loss(Z, w, **pairs), X, 1e-3)
    assert_close(kernels.decorrelation_loss_and_grad(X, w, **pairs)[1], in_w, 1e-6)
    assert_close(kernels.decorrelation_grad_x(X, w, **pairs), in_x, 1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["ordinary", "unit rows", "one column 1e3 times"])
def test_columns_have_no_limit(kind, form):
    """A p × p matrix of these would take 8 TB."""
    X = VALUES[kind](correlated(4, 1_000_000))
    centred = X - X.mean(axis=0)
    whole = np.square(centred @ centred.T).sum() / 16
    expected = whole - np.square(X.var(axis=0)).sum()
    assert kernels.decorrelation_loss(form(X)) == pytest.approx(expected, rel=1e-9)


def test_the_limit_is_on_whatever_matrix_is_made():
    X = np.broadcast_to(np.float32(1), (20_000, 17_000))
    with pytest.raises(ValueError, match="limit is 16,384 on the shorter side"):
        kernels.decorrelation_loss(X)
    for call in (kernels.weighted_cov, lambda X: kernels.decorrelation_loss(X, pair_weights=1)):
        with pytest.raises(ValueError, match="17,000 columns, and the limit is 16,384"):
            call(X[:2])


def test_nothing_to_decorrelate_gives_exact_zeros(dtype):
    X = np.full((9, 300), 0.1, dtype)
    assert kernels.decorrelation_loss(X) == 0
    X[:, 5] = np.arange(9) ** 0.5
    assert kernels.decorrelation_loss(X) == 0 and not kernels.decorrelation_grad_x(X).any()
    assert kernels.decorrelation_loss(correlated(9, 300, dtype), groups=[0] * 300) == 0


def test_a_row_without_weight_may_hold_any_finite_value():
    X, w = correlated(20, 300, np.float32), np.arange(20.0)
    X[0] = 1e35
    assert_close(kernels.decorrelation_loss(X, w), reference.loss(X[1:], w[1:]), 1e-4)
    assert_close(kernels.weighted_cov(X, w), reference.cov(X[1:], w[1:]), 1e-4)
    X[0, 3] = np.inf
    with pytest.raises(ValueError, match="infinity in column 3, row 0"):
        kernels.decorrelation_loss(X, w)


def test_subnormal_numbers_work_again_afterwards():
    kernels.decorrelation_grad_x(correlated(300, 2000, np.float32))
    assert np.float32(1e-38) / np.float32(16) > 0
