import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from layouts import LAYOUTS
from reference import decorrelation as reference
from stablefit import kernels
from support import TOLERANCE, assert_close, correlated, finite_differences


def spectrum(p, k, dtype=np.float64):
    rng = np.random.default_rng(5)
    return rng.standard_normal((p, k)).astype(dtype), rng.uniform(0, 6.28, (p, k)).astype(dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("n", "p", "k"), [(1, 1, 1), (7, 3, 5), (531, 41, 5), (70, 201, 1), (33, 3, 50)]
)
def test_matches_the_reference(simd, dtype, n, p, k, order):
    arguments = np.asarray(correlated(n, p, dtype), order=order), *spectrum(p, k, dtype)
    upstream = np.asarray(correlated(n, p * k, dtype, seed=3), order=order)
    features = kernels.rff(*arguments)
    assert features.dtype == dtype
    assert_close(features, reference.rff(*arguments), TOLERANCE[dtype])
    expected = reference.rff_grad(*arguments, upstream)
    for actual, wanted in zip(kernels.rff_grad(*arguments, upstream), expected, strict=True):
        assert_close(actual, wanted, TOLERANCE[dtype])


@pytest.mark.parametrize("reach", [2, 100, 4000, 9000, 4e5, 1e9, 1e30])
def test_sine_and_cosine_are_accurate_at_any_size(simd, dtype, reach):
    X = np.linspace(-reach, reach, 5001).astype(dtype)[:, None]
    arguments, ones = (X, np.ones((1, 1)), np.zeros((1, 1))), np.ones_like(X)
    tolerance = 4 * np.finfo(dtype).eps
    assert_close(kernels.rff(*arguments), reference.rff(*arguments), tolerance)
    sine = kernels.rff_grad(*arguments, ones)[0]
    assert_close(sine, reference.rff_grad(*arguments, ones)[0], tolerance)


@given(
    n=st.integers(8, 300),
    p=st.integers(2, 40),
    k=st.integers(1, 7),
    layouts=st.tuples(*[st.sampled_from([name for name in LAYOUTS if "sliding" not in name])] * 2),
    power=st.integers(-15, 15),
)
def test_random_problems(dtype, n, p, k, layouts, power):
    scale, (frequencies, phases) = dtype(10.0**power), spectrum(p, k, dtype)
    arguments = LAYOUTS[layouts[0]](correlated(n, p, dtype) * scale), frequencies / scale, phases
    upstream = LAYOUTS[layouts[1]](correlated(n, p * k, dtype, seed=3))
    assert_close(kernels.rff(*arguments), reference.rff(*arguments), TOLERANCE[dtype])
    expected = reference.rff_grad(*arguments, upstream)
    for actual, wanted in zip(kernels.rff_grad(*arguments, upstream), expected, strict=True):
        assert_close(actual, wanted, TOLERANCE[dtype])


def test_gradients_match_finite_differences(simd):
    arguments, upstream = [correlated(6, 3), *spectrum(3, 2)], correlated(6, 6)
    for i, gradient in enumerate(kernels.rff_grad(*arguments, upstream)):

        def total(value, i=i):
            return (kernels.rff(*arguments[:i], value, *arguments[i + 1 :]) * upstream).sum()

        assert_close(gradient, finite_differences(total, arguments[i]), 1e-7)


def test_results_do_not_depend_on_threads(dtype):
    arguments, upstream = (
        (correlated(9001, 20, dtype), *spectrum(20, 5)),
        correlated(9001, 100, dtype),
    )
    results = set()
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            arrays = kernels.rff(*arguments), *kernels.rff_grad(*arguments, upstream)
        results.add(b"".join(array.tobytes() for array in arrays))
    assert len(results) == 1


def test_fourier_features_see_what_correlation_misses():
    x, other = np.random.default_rng(0).standard_normal((2, 5000))
    x, other, w = np.r_[x, -x], np.r_[other, other], np.ones(10_000)
    pairs = [np.column_stack([x, second**2]) for second in (x, other)]
    assert kernels.decorrelation_loss(pairs[0], w) < 1e-20
    tied, free = (
        kernels.decorrelation_loss(kernels.rff(X, *spectrum(2, 5)), w, groups=np.arange(10) // 5)
        for X in pairs
    )
    assert tied > 100 * free


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, [[1, np.nan]], "X contains NaN in column 1, row 0"),
        (0, [[1, 1.7e308]], "overflows float64"),
        (1, np.ones((3, 3)), r"frequencies must have shape \(2, k\)"),
        (1, np.full((2, 3), np.inf), "frequencies contains infinity"),
        (2, np.ones((2, 1)), r"phases must have shape \(2, 3\)"),
        (2, np.full((2, 3), np.nan), "phases contains NaN"),
        (3, np.ones((1, 5)), r"grad_output must have shape \(1, 6\)"),
        (3, np.full((1, 6), np.nan), "grad_output contains NaN"),
    ],
)
def test_bad_input(position, value, message):
    arguments = [np.ones((1, 2)), np.full((2, 3), 2), np.ones((2, 3)), np.ones((1, 6))]
    arguments[position] = value
    with pytest.raises(ValueError, match=message):
        kernels.rff_grad(*arguments)
