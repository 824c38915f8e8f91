import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from layouts import LAYOUTS
from reference import decorrelation as reference
from stablefit import kernels
from support import TOLERANCE, assert_close, correlated, finite_differences, uneven_weights

KERNELS = [
    kernels.weighted_cov,
    kernels.decorrelation_loss,
    kernels.decorrelation_loss_and_grad,
    kernels.decorrelation_grad_x,
]
SHAPES = [(3, 2), (5, 3), (15, 7), (17, 16), (63, 5), (65, 17), (513, 11), (1031, 37), (9001, 6)]
SHAPES += [(7, 100), (1100, 263), (130, 264), (40, 601), (300, 1), (2, 9), (2051, 13), (16_401, 8)]


def assert_matches_reference(X, w, tolerance, **pairs):
    X_before, w_before = X.copy(), w.copy()
    loss, in_w = kernels.decorrelation_loss_and_grad(X, w, **pairs)
    expected_in_w, expected_in_x = reference.gradients(X, w, **pairs)
    assert_close(kernels.weighted_cov(X, w), reference.cov(X, w), tolerance)
    assert_close(loss, reference.loss(X, w, **pairs), tolerance)
    assert_close(in_w, expected_in_w, tolerance)
    assert_close(kernels.decorrelation_grad_x(X, w, **pairs), expected_in_x, tolerance)
    assert kernels.decorrelation_loss(X, w, **pairs) == loss
    assert np.array_equal(X, X_before) and np.array_equal(w, w_before)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_awkward_shapes(simd, dtype, shape, order):
    X = np.asarray(correlated(*shape, dtype), order=order)
    assert_matches_reference(X, uneven_weights(shape[0], dtype), TOLERANCE[dtype])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_layouts(simd, dtype, layout):
    X = LAYOUTS[layout](correlated(600, 7, dtype))
    assert_matches_reference(X, uneven_weights(1200, dtype)[::2], TOLERANCE[dtype])


@given(
    n=st.integers(8, 1500),
    p=st.integers(2, 40),
    layout=st.sampled_from(list(LAYOUTS)),
    power=st.integers(-6, 6),
    seed=st.integers(0, 1000),
)
def test_random_problems_with_groups_and_pair_weights(dtype, n, p, layout, power, seed):
    rng = np.random.default_rng(seed)
    X = LAYOUTS[layout](correlated(n, p, dtype, seed) * dtype(10.0**power))
    w = uneven_weights(n, dtype) * (np.arange(n) % 3 > 0)
    half = rng.random((p, p))
    groups = rng.integers(p, size=p)
    assert_matches_reference(X, w, TOLERANCE[dtype], groups=groups, pair_weights=half + half.T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("shape", [(4, 170), (33, 255), (130, 1105)], ids=str)
def test_wide_and_tall_forms_agree(simd, dtype, shape, size, order):
    X = np.asarray(correlated(*shape, dtype), order=order)
    X[:, 1] = 1e6 + np.sign(X[:, 0])
    w, groups = uneven_weights(shape[0], dtype), np.arange(shape[1]) // size
    assert_matches_reference(X, w, TOLERANCE[dtype], groups=groups)
    wide = kernels.decorrelation_loss_and_grad(X, w, groups=groups)[1]
    ones = np.ones((shape[1], shape[1]))  # pair weights force the tall form
    tall = kernels.decorrelation_loss_and_grad(X, w, groups=groups, pair_weights=ones)[1]
    assert_close(wide, tall, TOLERANCE[dtype])
    assert not np.array_equal(wide, tall)


@pytest.mark.parametrize("scale", [10, 1e3, 1e6])
def test_wide_input_with_one_large_column(dtype, scale):
    X = correlated(20, 200, dtype)
    X[:, 7] *= scale
    assert_matches_reference(X, uneven_weights(20, dtype), TOLERANCE[dtype])


def test_nearly_square_input(simd, dtype):
    """The gradient in w alone takes the wide form here, and the others the tall."""
    X, w = correlated(170, 150, dtype), uneven_weights(170, dtype)
    loss, in_w = kernels.decorrelation_loss_and_grad(X, w)
    assert_close(loss, reference.loss(X, w), TOLERANCE[dtype])
    assert_close(in_w, reference.gradients(X, w)[0], TOLERANCE[dtype])


def test_wide_input_with_nan():
    X = correlated(5, 200)
    X[3, 150] = np.nan
    with pytest.raises(ValueError, match="NaN in column 150, row 3"):
        kernels.decorrelation_loss(X, np.ones(5))


def test_gradients_match_finite_differences(simd):
    X, w = correlated(20, 5), uneven_weights(20)
    pairs = {"groups": list("aabcd"), "pair_weights": np.add.outer(range(5), range(5))}
    in_w = finite_differences(lambda v: kernels.decorrelation_loss(X, v, **pairs), w)
    in_x = finite_differences(lambda Z: kernels.decorrelation_loss(Z, w, **pairs), X)
    assert_close(kernels.decorrelation_loss_and_grad(X, w, **pairs)[1], in_w, 1e-7)
    assert_close(kernels.decorrelation_grad_x(X, w, **pairs), in_x, 1e-7)


def test_small_matrix_equals_numpy():
    X, w = np.arange(15).reshape(5, 3) ** 2, [1, 5, 2, 0, 9]
    assert_close(kernels.weighted_cov(X, w), np.cov(X.T, aweights=w, bias=True), 1e-13)


def test_column_far_from_zero_in_float32(simd):
    X = correlated(5000, 4, np.float32)
    X[:, 1] = 1e6 + np.sign(X[:, 0])
    assert_matches_reference(X, uneven_weights(5000, np.float32), 1e-4)


def test_weight_lies_far_from_most_rows(simd):
    X, w = correlated(5000, 4, np.float32), np.full(5000, 1e-20, np.float32)
    X[10:60] += 1e5
    w[10:60] = 1
    assert_close(kernels.weighted_cov(X, w), reference.cov(X, w), 1e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_extreme_scales_in_float32(scale):
    X, w = correlated(300, 3, np.float32), uneven_weights(300)
    assert_matches_reference(X, w * scale, 1e-4)
    assert_close(kernels.weighted_cov(X * scale, w), reference.cov(X * scale, w), 1e-4)


def test_constant_columns_and_one_row_give_exact_zeros(dtype):
    X = correlated(100, 3, dtype)
    X[:, 1] = 0.1
    assert not kernels.weighted_cov(X, uneven_weights(100))[1].any()
    loss, gradient = kernels.decorrelation_loss_and_grad(X[:1], [3])
    assert (loss, gradient.tolist()) == (0, [0])


@pytest.mark.parametrize(
    ("given", "returned"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i4", "f8"), ("?", "f8")]
)
def test_precision_follows_x(given, returned):
    X, w = correlated(50, 3).round().astype(given), uneven_weights(50)
    assert kernels.decorrelation_loss_and_grad(X, w)[1].dtype == returned
    assert_matches_reference(X, w, 1e-4)


@pytest.mark.parametrize("shape", [(60_001, 9), (70_001, 7), (9001, 130), (301, 1500)], ids=str)
def test_results_do_not_depend_on_threads(simd, dtype, shape):
    X, w = correlated(*shape, dtype), uneven_weights(shape[0], dtype)

    def everything(threads):
        with threadpool_limits(threads, "openmp"):
            results = kernels.weighted_cov(X, w), kernels.decorrelation_grad_x(X, w)
            results += kernels.decorrelation_loss_and_grad(X, w)
            return [np.asarray(result).tobytes() for result in results]

    assert everything(1) == everything(2) == everything(3) == everything(7)


@pytest.mark.parametrize("kernel", KERNELS)
def test_weights_are_equal_by_default(kernel):
    X = correlated(30, 4)
    np.testing.assert_equal(kernel(X), kernel(X, np.ones(30)))


@pytest.mark.parametrize("kernel", KERNELS)
class TestBadInput:
    @pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
    @pytest.mark.parametrize("weight", [0, 1])
    def test_values_are_located(self, kernel, dtype, value, word, weight):
        X, w = correlated(700, 4, dtype), np.ones(700)
        X[601, 2], w[601] = value, weight
        with pytest.raises(ValueError, match=f"X contains {word} in column 2, row 601"):
            kernel(X, w)
        with pytest.raises(ValueError, match="column 'c'"):
            kernel(pd.DataFrame(X, columns=list("abcd")), w)
        with pytest.raises(ValueError, match="column 0"):
            kernel(X[:, 2:3], w)

    @pytest.mark.parametrize(
        ("X", "w", "message"),
        [
            (np.eye(3), [1, -1, 1], "w is negative in row 1"),
            (np.eye(3), [1, 1, np.nan], "w contains NaN in row 2"),
            (np.eye(3), [np.inf, 1, 1], "w contains infinity in row 0"),
            (np.eye(3), [0, 0, 0], "w is zero in every row"),
            (np.eye(3), [1, 1], r"w must have shape \(3,\)"),
            (np.eye(3), 1.0, r"w must have shape \(3,\)"),
            (np.ones(3), [1, 1, 1], "X must be two-dimensional"),
            (np.ones((0, 3)), [], "at least one row"),
            (np.eye(3) * 1j, [1, 1, 1], "X must be a dense array of real numbers"),
            ([["a", "b"]], [1], "X must be a dense array of real numbers"),
            (np.ma.masked_equal(np.eye(3), 0), [1, 1, 1], "X has masked entries"),
            (np.broadcast_to(1, (10**6, 10**6)), [1], "limit is 16,384"),
            (np.eye(3) * [1, 1e200, 1], [1, 1, 1], "overflows float64.* column 1"),
        ],
    )
    def test_arguments_are_named(self, kernel, X, w, message):
        with pytest.raises(ValueError, match=message):
            kernel(X, w)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"groups": [0, 1]}, "groups has 2 labels, but X has 3"),
        ({"groups": [[0, 1], [2]]}, "one label for each column"),
        ({"pair_weights": np.ones((2, 2))}, r"pair_weights must have shape \(3, 3\)"),
        ({"pair_weights": -np.ones((3, 3))}, "pair_weights is negative"),
        ({"pair_weights": np.tri(3)}, r"not symmetric at \[0, 1\]"),
        ({"pair_weights": np.full((3, 3), np.nan)}, "pair_weights contains NaN"),
    ],
)
def test_bad_pairs(pairs, message):
    with pytest.raises(ValueError, match=message):
        kernels.decorrelation_loss(np.eye(3), np.ones(3), **pairs)
