import numpy as np
import pytest
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from reference import dual as reference
from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._backend.side_by_side import SideBySide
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


def check_dual_pass(rows, z, features, form, tolerance, leading=None):
    for base, entropy in [(uneven_weights(len(z)), False), (None, False), (None, True)]:
        slopes = np.empty_like(form) if base is None else None
        found = _native.dual_pass(rows, base, features, form, 0.7, 1.4, entropy, leading, slopes)
        expected = reference.dual_pass(z, 1 if base is None else base, form, 0.7, 1.4, entropy)
        assert_close(found[0][:leading], expected[0][:leading], tolerance)
        assert_close(found[1], expected[1], tolerance * (10 if leading or entropy else 1))
        assert found[2] == pytest.approx(expected[2], abs=tolerance * len(z))
        if slopes is not None:
            assert np.abs(slopes - expected[3]).max() <= tolerance * np.abs(expected[0]).max()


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
    check_dual_pass(X, z, features, form, tolerance)
    for leading in (2, 1):
        form[leading:, leading:] = 0
        check_dual_pass(X, z, features, form, tolerance, leading)
        assert_close(_native.row_scores(X, features, form), reference.scores(z, form), tolerance)


@pytest.mark.parametrize("make_map", [affine_map, rank_map, fourier_map])
@pytest.mark.parametrize(("n", "left", "right"), [(1, 1, 1), (700, 1, 8), (1543, 3, 16)])
def test_two_sides_are_read_as_one_matrix(simd, dtype, n, left, right, make_map):
    X = correlated(n, left + right, dtype)
    rows = SideBySide(np.asfortranarray(X[:, :left]), X[:, left:].copy())
    (features, z), tolerance = make_map(X), TOLERANCE[dtype]
    form, u = random_form(z.shape[1] + 1), reference.with_ones(z)
    assert np.array_equal(rows, X) and np.array_equal(rows[::2], X[::2])
    assert_close(_native.features(rows, features), z, tolerance)
    assert_close(_native.row_scores(rows, features, form), reference.scores(z, form), tolerance)
    assert_close(_native.weighted_moments(rows, np.ones(n), features), u.T @ u, tolerance)
    check_dual_pass(rows, z, features, form, tolerance)


@pytest.mark.parametrize(("n", "p", "count"), [(1, 1, 1), (777, 5, 2), (9000, 17, 7)])
def test_group_sums_match_the_reference(simd, dtype, n, p, count):
    X, w = correlated(n, p, dtype), uneven_weights(n)
    (features, z), codes = affine_map(X), np.random.default_rng(0).integers(count, size=n)
    found = _native.group_sums(X, w, features, codes, count)
    assert_close(found, reference.group_sums(z, w, codes, count), TOLERANCE[dtype])
    found = _native.group_sums(X, None, features, None, 1)
    assert_close(found, reference.group_sums(z, np.ones(n), 0, 1), TOLERANCE[dtype])


@pytest.mark.parametrize("entropy", [False, True])
@pytest.mark.parametrize("n", [1, 1024, 2500])
def test_weights_from_scores_match_the_reference(simd, dtype, n, entropy):
    scores, weights = np.linspace(-200, 25, n).astype(dtype), np.empty(n)
    assert _native.weights_from_scores(scores, 0, 1e9, entropy, weights) == n
    expected = reference.weights_and_slopes(scores.astype(float), 0, 1e9, entropy)[0]
    np.testing.assert_allclose(weights, expected, rtol=1e-12)
    for bad in (np.nan, np.inf, -np.inf):
        scores[n * 3 // 4 :] = bad
        assert _native.weights_from_scores(scores, 0, 1e9, entropy, weights) == n * 3 // 4


def test_entropy_weights_stay_finite_for_any_score(simd, dtype):
    X, form = np.array([[-1e30], [0], [1e30]], dtype), np.array([[1, 0.5], [0.5, 0]])
    moments, spread, divergence = _native.dual_pass(X, None, None, form, 0, np.inf, True, 1)
    assert (
        moments[0, 0] == pytest.approx(1e12, rel=1e-4) and np.isfinite([spread, divergence]).all()
    )


@pytest.mark.parametrize("base", [None, uneven_weights(1003)])
def test_summaries_of_weights_match_numpy(base):
    values, mass = np.random.default_rng(0).lognormal(size=1003), 1 if base is None else base
    mean, inside = np.average(values, weights=base), (values >= 0.5) & (values <= 2)
    expected = np.sum(mass * np.ones(1003)), mean, np.sum(mass * (values - mean) ** 2)
    assert _native.spread_of(values, base) == pytest.approx(expected, rel=1e-12)
    assert _native.mass_between(values, base, 0.5, 2) == pytest.approx(np.sum(mass * inside))
    expected = np.clip(0.9 * values + 0.1, 0.5, 2)
    _native.rescale_weights(values, 0.9, 0.1, 0.5, 2)
    np.testing.assert_allclose(values, expected, rtol=1e-15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [-2, 0, 1, 6])
def test_rank_knots_match_the_reference(dtype, decimals, weighted):
    column = (
        np.sort(3 * np.random.default_rng(0).standard_normal(999)).round(decimals).astype(dtype)
    )
    mass, levels = uneven_weights(999) + 0.1 if weighted else None, np.linspace(0, 1, 64) + 1e-10
    knots, ranks = _native.rank_knots(column, mass, levels)
    expected = reference.rank_knots(column, mass, levels)
    assert np.array_equal(knots, expected[0])
    assert_close(ranks, expected[1], 1e-13)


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
    form, tolerance = random_form(z.shape[1] + 1), TOLERANCE[dtype]
    assert_close(_native.features(X, features), z, tolerance)
    assert_close(_native.row_scores(rows, features, form), reference.scores(z, form), tolerance)
    u = reference.with_ones(z)
    assert_close(_native.weighted_moments(rows, None, features), u.T @ u, tolerance)
    check_dual_pass(rows, z, features, form, tolerance)


def test_packed_pass_does_not_depend_on_threads(dtype):
    rows = Packed.of(csr_array(mostly_zeros(30_000, 80, 2, dtype)))
    results = []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(_native.dual_pass(rows, None, None, random_form(81), 0.5, 2))
    assert all(np.array_equal(m, results[0][0]) and s == results[0][1] for m, s, _ in results)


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
            moments, spread, _ = _native.dual_pass(*arguments)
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


@pytest.mark.parametrize("steepness", [0.01, 3, 200, 1e12])
@pytest.mark.parametrize("weights", ["none", "flags", "uneven"])
@pytest.mark.parametrize(("n", "p"), [(2, 1), (256, 2), (777, 3), (8500, 2)])
def test_mixture_pass_on_a_few_contiguous_columns(simd, n, p, weights, steepness):
    X, uneven = np.asfortranarray(correlated(n, p)), uneven_weights(n)
    w = {"none": np.ones(n), "flags": 1.0 * (uneven > 0.4), "uneven": uneven}[weights]
    half = np.random.default_rng(0).standard_normal((p + 1, p + 1)) * steepness / p
    forms = (half + half.T)[None]
    moments, total = _native.mixture_pass(X, None if weights == "none" else w, forms)
    expected = reference.mixture_pass(X, w, forms)
    assert np.abs(moments - expected[0]).max() <= 1e-10 * w.sum()
    assert total == pytest.approx(expected[1], rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("p", [2, 4])
def test_mixture_pass_does_not_depend_on_threads(p):
    X, results = np.asfortranarray(correlated(200_001, p)), set()
    for threads in (1, 3):
        with threadpool_limits(threads, "openmp"):
            moments, total = _native.mixture_pass(X, None, random_form(p + 1)[None])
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
    with pytest.raises(ValueError, match="different numbers of rows"):
        _native.features(SideBySide(X[:3], X), None)
    with pytest.raises(ValueError, match="leading is out of range"):
        _native.dual_pass(X, None, None, np.eye(3), 0, 2, False, 4)
    with pytest.raises(ValueError, match="not empty"):
        _native.features(X[:0], None)
