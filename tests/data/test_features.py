"""Feature maps, and how they are chosen from a sample."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stablefit._backend import _native
from stablefit._data.features import (
    AffineMap,
    FourierMap,
    RankMap,
    Squares,
    halves_map,
    mean_weights,
    odds,
    past_outliers,
    rough_maps,
    standardise,
)
from stablefit._data.rows import Rows

KNOTS = _native.KNOTS


def padded(*values):
    """The values, with the last repeated until there is one for each knot."""
    return np.pad(np.array(values, float), (0, KNOTS - len(values)), "edge")


def sample(*columns, weights=None, dtype=np.float64):
    weights = None if weights is None else np.array(weights, float)
    return Rows(np.array(columns, dtype).T, weights)


def apply(feature_map, *rows):
    return _native.features(np.array(rows, float), feature_map)


ROWS = [[1, 0], [2, 3], [9, -1]]
AFFINE = AffineMap(shift=np.array([1.0, 0]), scale=np.array([2.0, -1]), offset=np.array([0.0, 5]))
RANKS = RankMap(
    knots=np.array([padded(0, 4, 5), padded(0, 2)]),
    values=np.array([padded(0, 8, 9), padded(-1, 1)]),
)
# On AFFINE's features z: 2 cos(πz/2) + 1 and cos(π) of the first, cos(πz) and 3 of the second.
FOURIER = FourierMap(
    AFFINE,
    np.array([[[np.pi / 2, 0, 2, 1], [0, np.pi, 1, 0]], [[np.pi, 0, 1, 0], [1, 0, 0, 3]]]),
)
HUGE = AffineMap(np.zeros(2), np.array([2e3, 1]), np.zeros(2))
MAPS = {
    "affine": (AFFINE, 1, [[0, 5], [2, 2], [16, 6]]),
    "ranks": (RANKS, 1, [[2, -1], [4, 1], [9, -1]]),
    "Fourier": (FOURIER, 2, [[3, -1, -1, 3], [-1, -1, 1, 3], [3, -1, 1, 3]]),
    "squares": (Squares(FOURIER), 2, [[9, 1, 1, 9], [1, 1, 1, 9], [9, 1, 1, 9]]),
    "capped squares": (Squares(HUGE), 1, [[4e6, 0], [16e6, 9], [1e8, 1]]),
}


@pytest.mark.parametrize("name", MAPS)
def test_the_features_on_the_cpu(name):
    feature_map, count, expected = MAPS[name]
    assert feature_map.count == count
    assert_allclose(apply(feature_map, *ROWS), expected, atol=1e-9)


@pytest.mark.parametrize("name", MAPS)
def test_the_features_of_a_tensor(name, dtype):
    torch = pytest.importorskip("torch")
    feature_map, _, expected = MAPS[name]
    features = feature_map.map_tensor(torch.from_numpy(np.array(ROWS, dtype))).numpy()
    assert features.dtype == dtype
    assert_allclose(features, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["affine", "ranks", "Fourier"])
def test_standardising_subtracts_and_then_scales_each_feature(name):
    feature_map, count, before = MAPS[name]
    mean, factor = np.array([1.0, -2, 3, 4])[: 2 * count], np.array([0.5, 3, 2, 0])[: 2 * count]
    standard = feature_map.standardised(mean, factor)
    assert_allclose(apply(standard, *ROWS), (before - mean) * factor, atol=1e-9)
    assert_allclose(apply(feature_map, *ROWS), before, atol=1e-9)


def test_the_stored_fields_keep_their_names():
    kinds = AffineMap, RankMap, FourierMap, Squares
    assert [[field.name for field in dataclasses.fields(kind)] for kind in kinds] == [
        ["shift", "scale", "offset"],
        ["knots", "values"],
        ["inner", "waves"],
        ["squares_of"],
    ]


def test_drawn_fourier_features_follow_the_seed_and_are_centred_for_a_normal_column():
    identity = AffineMap(np.zeros(1), np.ones(1), np.zeros(1))
    drawn = FourierMap.draw(identity, 2, np.random.RandomState(0))
    frequencies, phases, amplitudes, _ = drawn.waves[0].T
    assert_allclose(frequencies, [1.764052, 0.400157], atol=1e-6)
    assert_allclose(phases, [3.787274, 3.423602], atol=1e-6)
    assert amplitudes.tolist() == [1, 1]
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    assert_allclose(weights @ apply(drawn, *nodes[:, None]), 0, atol=1e-9)


def test_rough_maps_are_zero_at_the_median_and_scaled_by_half_the_range():
    linear, ranks = rough_maps(sample([10, 2, 4, 4, 3], [7, 7, 7, 7, 7]))
    assert linear.shift.tolist() == [4, 7]
    assert linear.scale.tolist() == [0.25, 1]
    assert linear.offset.tolist() == [0, 0]
    assert_allclose(ranks.knots, [padded(2, 3, 4, 10), padded(7)])
    assert_allclose(ranks.values, [padded(-0.5, -0.3, 0, 0.3), padded(0)], atol=1e-12)


def test_ranks_follow_the_weights_and_a_tie_for_the_median_goes_up():
    linear, ranks = rough_maps(sample([1, 2, 3, 99], weights=[6, 1, 1, 0]))
    assert linear.shift.tolist() == [1]
    assert_allclose(ranks.knots, [padded(1, 2, 3)])
    assert_allclose(ranks.values, [padded(0, 7 / 16, 9 / 16)])
    assert rough_maps(sample([1, 2]))[0].shift.tolist() == [2]


@pytest.mark.parametrize(
    ("column", "precision", "scale"),
    [
        ([0, 2e-31], np.float32, 1e31),
        ([0, 2e-33], np.float32, 1),
        ([0, 2e-33], np.float64, 1e33),
        ([-1e308, 1e308], np.float64, 1e-308),
    ],
)
def test_the_scale_of_an_extreme_range_stays_finite(column, precision, scale):
    assert_allclose(rough_maps(sample(column, dtype=precision))[0].scale, [scale], rtol=1e-6)


def test_knots_are_all_the_values_or_else_closer_together_in_the_tails():
    _, ranks = rough_maps(sample(range(KNOTS)))
    assert ranks.knots.tolist() == [list(range(KNOTS))]
    _, ranks = rough_maps(sample(range(1000)))
    assert ranks.knots[0, :4].tolist() == [0, 3, 8, 13]
    assert ranks.knots[0, -4:].tolist() == [986, 991, 996, 999]
    assert_allclose(np.diff(ranks.values), np.diff(ranks.knots) / 1000)


def standard_map(*columns):
    X = np.array(columns, float).T
    return AffineMap(X.mean(axis=0), 1 / X.std(axis=0), np.zeros(len(columns)))


def is_rescaled(column, weights=None, scale=1e-3):
    """Whether `past_outliers` replaces a map that has this scale."""
    standard = AffineMap(np.zeros(1), np.array([scale]), np.zeros(1))
    return past_outliers(standard, sample(column, weights=weights)).scale[0] != scale


def test_a_column_dominated_by_an_outlier_is_standardised_without_it():
    columns = [*range(1, 20), 1000], range(20)
    standard = standard_map(*columns)
    result = past_outliers(standard, sample(*columns))
    # The numbers 1 to 19 have mean 10 and variance 30, and 0 to 19 have 9.5 and 33.25.
    assert_allclose(
        apply(result, [10, 9.5], [11, 10.5]), [[0, 0], [30**-0.5, 33.25**-0.5]], atol=1e-12
    )
    assert result.shift.tolist() == [5, 9.5]
    assert standard.shift.tolist() == [59.5, 9.5]


def test_the_mean_and_deviation_without_outliers_are_weighted():
    column, weights = [0, 1, 2, 3, 1000], [30, 10, 10, 30, 1]
    result = past_outliers(standard_map(column), sample(column, weights=weights))
    assert_allclose(apply(result, [1.5], [2.5]), [[0], [1.75**-0.5]], atol=1e-12)
    weights = [40, 30, 20, 10, 1]
    result = past_outliers(standard_map(column), sample(column, weights=weights))
    assert_allclose(apply(result, [1], [2]), [[0], [1]], atol=1e-12)


@pytest.mark.parametrize(("far", "is_outlier"), [(21.9, False), (22, True)])
def test_an_outlier_is_ten_interquartile_ranges_from_the_middle(far, is_outlier):
    # The quartiles are 1 and 3. An outlier with this much weight stops the rescaling.
    assert is_rescaled([0, 1, 2, 3, far]) != is_outlier


@pytest.mark.parametrize(("weight", "expected"), [(9, True), (10, False)])
def test_outliers_must_have_less_than_a_tenth_of_the_weight(weight, expected):
    assert is_rescaled([0, 1, 2, 3, 1000], [20, 20, 20, 30, weight]) == expected


@pytest.mark.parametrize(("scale", "expected"), [(0.59, True), (0.61, False)])
def test_outliers_must_explain_much_of_the_deviation(scale, expected):
    # Without its outlier the column's deviation is 1.
    assert is_rescaled([0, 1, 2, 3, 1000], [40, 30, 20, 10, 1], scale) == expected


@pytest.mark.parametrize("column", [[5, 5, 5], [0] * 99 + [1]])
def test_a_column_of_one_or_two_values_has_no_outliers(column):
    assert not is_rescaled(column)


@pytest.mark.parametrize(
    ("column", "weights", "expected"),
    [
        ([4, 1, 3, 2], None, [1, 0, 1, 0]),
        ([1, 2, 3], None, [0, 1, 1]),  # two splits are equally even, and the lower is taken
        ([1, 2, 2, 2, 3, 4], None, [0, 0, 0, 0, 1, 1]),
        ([1, 2, 2, 2], None, [0, 1, 1, 1]),
        ([1, 2, 3, 4], [1, 1, 1, 3], [0, 0, 0, 1]),
        ([5, 5], None, [0, 0]),
    ],
)
def test_halves_are_as_even_as_ties_allow(column, weights, expected):
    rows = sample(column, weights=weights)
    assert _native.features(rows.X, halves_map(rows)).ravel().tolist() == expected


def test_odds_are_those_of_the_more_common_outcome_and_capped():
    assert_allclose(odds(np.array([0, 0.2, 0.5, 0.75, 1])), [9999, 4, 1, 3, 9999])


def test_only_the_mean_of_a_two_valued_column_is_weighted_by_its_odds():
    rows = sample([3, 3, 3, 3, 7], [2, 8, 8, 8, 8], [0, 0, 0, 1, 2], [6, 6, 6, 6, 6])
    linear, ranks = rough_maps(rows)
    mean = _native.features(rows.X, linear).mean(axis=0)
    assert_allclose(mean_weights(linear, ranks, mean), [4, 4, 1, 1])


def moments_of(*columns):
    u = np.array([np.ones(len(columns[0])), *columns])
    return u @ u.T / u.shape[1]


def test_moments_give_means_scales_and_correlations():
    moments = moments_of([1, 1, 5, 5], [0, 1, 1, 2], [3, 3, 3, 3], [0, 0, 0, 0])
    mean, factor, correlation = standardise(moments, "abcd")
    assert mean.tolist() == [3, 1, 3, 0]
    assert_allclose(factor, [0.5, 2**0.5, 0, 0])
    r = 0.5**0.5
    assert_allclose(correlation, [[1, r, 0, 0], [r, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize(("deviation", "factor"), [(2e-3, 500), (5e-4, 0)])
def test_variation_of_the_size_of_rounding_counts_as_none(deviation, factor):
    moments = moments_of([1000 - deviation, 1000 + deviation])
    assert_allclose(standardise(moments, "a")[1], [factor], rtol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_rounding_cannot_take_a_correlation_past_one(sign):
    moments = np.array([[1, 0, 0], [0, 1, sign * 1.001], [0, sign * 1.001, 1]])
    assert standardise(moments, "ab")[2].tolist() == [[1, sign], [sign, 1]]


@pytest.mark.parametrize("overflow", [np.inf, np.nan])
def test_the_first_column_that_overflowed_is_named(overflow):
    with pytest.raises(ValueError, match=r"^Column 'b' spans too many orders of magnitude"):
        standardise(np.diag([1, 1, overflow, overflow]), "abc")
