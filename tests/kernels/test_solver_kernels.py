import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from reference import solvers as reference
from reference.dual import scores, with_ones
from stablefit._backend import _native
from support import assert_close, correlated, uneven_weights

LAYOUTS = pytest.mark.parametrize(
    "layout",
    [np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1, ::-1].copy()[::-1, ::-1]],
    ids=["C", "F", "reversed"],
)
SHAPES = pytest.mark.parametrize(("n", "p"), [(1, 1), (777, 2), (9001, 11)])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def forms(count, size):
    halves = normal(count, size, size)
    return halves + halves.transpose(0, 2, 1)


def fit_mixture(X, w, lead, start, steps, least_gain=-np.inf):
    whole = _native.weighted_moments(X, w, None) / w.sum()
    return _native.fit_mixture(X, w, w.sum(), whole, lead, start, steps, least_gain)


@pytest.mark.parametrize(("p", "lead", "count"), [(2, 2, 1), (5, 3, 1), (3, 2, 3)])
def test_fit_mixture_takes_the_steps_of_em(simd, p, lead, count):
    X, w, start = np.asfortranarray(correlated(700, p)), uneven_weights(700), forms(count, p + 1)
    odds, likelihood = fit_mixture(X, w, lead, start, 5)
    expected = reference.fit_mixture(X, w, lead, start, 5)
    assert_close(np.column_stack([scores(X, form) for form in odds]), expected[0], 1e-6)
    assert likelihood == pytest.approx(expected[1], rel=1e-8)


def test_fit_mixture_stops_at_the_first_small_gain():
    arguments = correlated(700, 2), uneven_weights(700), 2, forms(1, 3)
    likelihoods = [fit_mixture(*arguments, steps)[1] for steps in range(1, 30)]
    last = 1 + np.flatnonzero(np.diff(likelihoods) < 1e-3)[0]
    assert last > 1 and fit_mixture(*arguments, 60, 1e-3)[1] == likelihoods[last]


@SHAPES
@LAYOUTS
def test_link_terms(simd, n, p, layout):
    X, odds, maps = layout(correlated(n, p)), forms(1, p + 1)[0], normal(2, p + 1)
    expected = reference.link_terms(X, odds, maps, 0.3)
    assert_close(_native.link_terms(X, odds, maps, 0.3), expected, 1e-10)


@SHAPES
@LAYOUTS
def test_map_columns(dtype, n, p, layout):
    X, (shift, scale, offset) = layout(correlated(n, p, dtype)), normal(3, p)
    out = np.empty((n, p), order="F")
    _native.map_columns(X, shift, scale, offset, out)
    once = (X - shift) * scale + offset
    assert_close(out, once, 1e-15)
    _native.map_columns(out, shift, scale, offset, out)
    assert_close(out, (once - shift) * scale + offset, 1e-14)


@SHAPES
@LAYOUTS
def test_combine_columns(n, p, layout):
    X, matrix = layout(correlated(n, p)), np.triu(normal(p + 1, 3))
    assert_close(_native.combine_columns(X, matrix), with_ones(X) @ matrix, 1e-14)


@SHAPES
@LAYOUTS
def test_product_moments(simd, n, p, layout):
    left, right, w = layout(normal(n, 2)), layout(correlated(n, p, seed=1)), uneven_weights(n)
    for given, meant in [(w, w), (None, 1)]:
        expected = reference.product_moments(left, right, meant)
        assert_close(_native.product_moments(left, right, given), expected, 1e-12)


@SHAPES
@LAYOUTS
def test_squared_products(simd, n, p, layout):
    X, w = layout(correlated(n, p)), uneven_weights(n)
    maps = normal(7, p + 1), normal(2, p + 1, seed=1)
    expected = reference.squared_products(X, w, *maps)
    assert_close(_native.squared_products(X, w, *maps), expected, 1e-12)


@pytest.mark.parametrize("ridge", [0, 0.7])
@pytest.mark.parametrize(("size", "count"), [(1, 1), (21, 6)])
def test_the_two_loops_multiply_by_the_bfgs_matrix(size, count, ridge):
    root, steps, guess = normal(size, size), normal(count, size, seed=1), uneven_weights(size)
    changes = steps @ root @ root.T
    with_ridge = changes + ridge * steps * (np.arange(size) > 0)
    pairs = list(zip(steps, changes, (steps * with_ridge).sum(axis=1), strict=True))
    direction = normal(size, seed=2)
    expected = reference.inverse_hessian(np.diag(guess), steps, with_ridge) @ direction
    shares = _native.first_loop(pairs, ridge, direction)
    direction *= guess
    _native.second_loop(pairs, ridge, direction, shares)
    assert_close(direction, expected, 1e-11)


def test_results_do_not_depend_on_threads():
    X, w, results = np.asfortranarray(correlated(200_001, 3)), uneven_weights(200_001), set()
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            found = [
                fit_mixture(X, w, 2, forms(1, 4), 3)[0],
                _native.link_terms(X, forms(1, 4)[0], normal(2, 4), 0.3),
                _native.combine_columns(X, normal(4, 2)),
                _native.product_moments(X, X[:, :2], w),
                _native.squared_products(X, w, normal(3, 4), normal(2, 4)),
            ]
        results.add(tuple(array.tobytes() for array in found))
    assert len(results) == 1


X, TWO, THREE = np.ones((4, 2)), np.ones(2), np.ones(3)


@pytest.mark.parametrize(
    ("kernel", "arguments", "culprit"),
    [
        ("fit_mixture", (X, None, 4, np.eye(2), 2, forms(1, 3), 5, 0), "whole"),
        ("fit_mixture", (X, None, 4, np.eye(3), 4, forms(1, 3), 5, 0), "lead"),
        ("fit_mixture", (X, None, 4, np.eye(3), 2, forms(1, 2), 5, 0), "start"),
        ("link_terms", (X, np.eye(3), np.eye(3), 0.5), "maps"),
        ("map_columns", (X, TWO, TWO, TWO, np.empty((3, 2), order="F")), "out"),
        ("map_columns", (X, TWO, THREE, TWO, np.empty((4, 2), order="F")), "scale"),
        ("combine_columns", (X, np.eye(2)), "matrix"),
        ("product_moments", (X, X[:3], None), "right"),
        ("squared_products", (X, None, np.eye(3), np.eye(2)), "right"),
        ("first_loop", ([(TWO, THREE, 1)], 0, np.ones(2)), "change"),
        ("second_loop", ([(TWO, TWO, 1)], 0, np.ones(2), TWO), "shares"),
    ],
)
def test_bindings_refuse_arrays_of_the_wrong_size(kernel, arguments, culprit):
    with pytest.raises(ValueError, match=f"^{culprit} "):
        getattr(_native, kernel)(*arguments)
