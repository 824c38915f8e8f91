import numpy as np
import pytest
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from reference import dual as reference
from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._data.features import AffineMap, FourierMap, RankMap, Squares
from support import TOLERANCE, assert_close, correlated, uneven_weights


def affine_map(X):
    rng = np.random.default_rng(2)
    shift, scale, offset = X[0].astype(float), *rng.uniform(0.5, 1, (2, X.shape[1]))
    return AffineMap(shift, scale, offset), (X - shift) * scale + offset


def rank_map(X):
    """Knots with ties, that do not cover the column's range."""
    rng = np.random.default_rng(2)
    knots = np.sort(rng.uniform(-2, 2, (X.shape[1], _native.KNOTS)).round(1).astype(X.dtype))
    values = np.sinh(knots.astype(float))
    mapped = [np.interp(column, *curve) for column, *curve in zip(X.T, knots, values, strict=True)]
    return RankMap(knots, values), np.column_stack(mapped)


def fourier_map(X):
    inner, z = affine_map(X)
    waves = np.random.default_rng(4).standard_normal((X.shape[1], 2, 4))
    frequency, phase, amplitude, offset = np.moveaxis(waves, 2, 0)
    features = amplitude * np.cos(z[:, :, None] * frequency + phase) + offset
    return FourierMap(inner, waves), features.reshape(len(X), -1)


def random_form(size):
    half = np.random.default_rng(3).standard_normal((size, size)) / (3 * size)
    half[0, 0] = 0.5
    return half + half.T


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("make_map", [affine_map, rank_map, fourier_map, lambda X: (None, X)])
@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (67, 5), (1543, 18), (70, 270)], ids=str)
def test_passes_match_the_reference(simd, dtype, shape, make_map, order):
    X = np.asarray(correlated(*shape, dtype), order=order)
    features, z = make_map(X)
    base, form, tolerance = uneven_weights(len(X)), random_form(z.shape[1] + 1), TOLERANCE[dtype]
    assert_close(_native.features(X, features), z, tolerance)
    assert_close(_native.row_scores(X, features, form), reference.scores(z, form), tolerance)
    u = reference.with_ones(z)
    assert_close(_native.weighted_moments(X, base, features), (u.T * base) @ u, tolerance)
    for weights in (base, None):
        moments, spread = _native.dual_pass(X, weights, features, form, 0.7, 1.4)
        expected = reference.dual_pass(z, 1 if weights is None else base, form, 0.7, 1.4)
        assert_close(moments, expected[0], tolerance)
        assert_close(spread, expected[1], tolerance)
    form[1:, 1:] = 0
    moments, spread = _native.linear_pass(X, base, features, form, 0.7, 1.4)
    expected = reference.dual_pass(z, base, form, 0.7, 1.4)
    assert_close(moments[0], expected[0][0], tolerance)
    assert_close(spread, expected[1], 10 * tolerance)


def mostly_zeros(n, p, dense, dtype):
    X = correlated(n, p, dtype)
    X[:, dense:] *= np.random.default_rng(5).random((n, p - dense)) < 0.06
    return X[:, np.random.default_rng(6).permutation(p)]


def squared_map(X):
    inner, z = rank_map(X)
    return Squares(inner), z**2


@pytest.mark.parametrize("make_map", [affine_map, rank_map, fourier_map, squared_map])
@pytest.mark.parametrize("shape", [(1, 3, 1), (300, 9, 0), (2100, 70, 3)], ids=str)
def test_packed_passes_match_the_reference(simd, dtype, shape, make_map):
    X = mostly_zeros(*shape, dtype)
    (features, z), rows = make_map(X), Packed.of(csr_array(X))
    assert len(rows.positions) == shape[2] and np.array_equal(rows, X)
    base, form, tolerance = uneven_weights(len(X)), random_form(z.shape[1] + 1), TOLERANCE[dtype]
    assert_close(_native.features(X, features), z, tolerance)
    assert_close(_native.row_scores(rows, features, form), reference.scores(z, form), tolerance)
    u = reference.with_ones(z)
    assert_close(_native.weighted_moments(rows, None, features), u.T @ u, tolerance)
    for weights in (base, None):
        moments, spread = _native.dual_pass(rows, weights, features, form, 0.7, 1.4)
        expected = reference.dual_pass(z, 1 if weights is None else base, form, 0.7, 1.4)
        assert_close(moments, expected[0], tolerance)
        assert_close(spread, expected[1], tolerance)


def test_packed_pass_does_not_depend_on_threads(dtype):
    rows = Packed.of(csr_array(mostly_zeros(30_000, 80, 2, dtype)))
    results = []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(_native.dual_pass(rows, None, None, random_form(81), 0.5, 2))
    assert all(np.array_equal(m, results[0][0]) and s == results[0][1] for m, s in results)


def test_packed_rows_with_an_index_out_of_range_are_refused():
    rows = Packed.of(csr_array(mostly_zeros(300, 9, 1, np.float64)))
    rows.rest.indices[0] = 9
    with pytest.raises(ValueError, match="out of range"):
        _native.weighted_moments(rows, None, None)


def test_fused_pass_does_not_depend_on_threads(simd, dtype):
    X = correlated(50_001, 20, dtype)
    arguments = X, uneven_weights(len(X)), rank_map(X)[0], random_form(21), 0.5, np.inf
    results = set()
    for threads in (1, 2, 5):
        with threadpool_limits(threads, "openmp"):
            moments, spread = _native.dual_pass(*arguments)
        results.add((moments.tobytes(), spread))
    assert len(results) == 1


@pytest.mark.parametrize("steepness", [0.01, 3, 200, 1e12])
@pytest.mark.parametrize(("n", "p", "count"), [(1, 2, 1), (777, 2, 1), (1301, 9, 2), (50, 30, 7)])
def test_mixture_pass_matches_the_reference(simd, n, p, count, steepness):
    X, w = correlated(n, p), uneven_weights(n)
    halves = np.random.default_rng(0).standard_normal((count, p + 1, p + 1)) * steepness / p
    forms = halves + halves.transpose(0, 2, 1)
    moments, total = _native.mixture_pass(X, w, forms)
    expected = reference.mixture_pass(X, w, forms)
    assert np.abs(moments - expected[0]).max() <= 1e-10 * w.sum()
    assert total == pytest.approx(expected[1], rel=1e-10, abs=1e-12)


def test_mixture_pass_does_not_depend_on_threads():
    X, results = correlated(200_001, 4), set()
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            moments, total = _native.mixture_pass(X, None, random_form(5)[None])
        results.add((moments.tobytes(), total))
    assert len(results) == 1


def test_bindings_refuse_arrays_of_the_wrong_size():
    X = np.ones((4, 2))
    with pytest.raises(ValueError, match="form has the wrong shape"):
        _native.row_scores(X, None, np.eye(2))
    with pytest.raises(ValueError, match="w has the wrong shape"):
        _native.weighted_moments(X, np.ones(3), None)
    with pytest.raises(ValueError, match=r"(knots|values) has the wrong shape"):
        _native.features(X, RankMap(np.ones((2, 3)), np.ones((2, 3))))
    with pytest.raises(ValueError, match="not empty"):
        _native.features(X[:0], None)
