"""The columns before weighting, and the pairs that each method asks to decorrelate."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import stablefit as sf
from stablefit._data.rows import Rows
from stablefit._data.schema import Category, Schema
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dvd import _cluster, _instability
from stablefit._weighers.global_balancer import balancing_problem
from stablefit.exceptions import InputWarning, OverfitWarning

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3)) + 0.5 * rng.normal(size=(120, 1))


def stats_of(*columns):
    names = [f"x{j}" for j in range(len(columns))]
    return ColumnStats(Rows(np.column_stack(columns) * 1.0), Schema(names, [None] * len(names)))


def test_only_the_scaler_keeps_a_scale_for_a_constant_column():
    stats = stats_of([1, 1, 1, 1, 11], [7] * 5)
    assert stats.means == approx([3, 7])
    assert stats.standard.scale == approx([0.25, 0])
    assert stats.scaler.scale == approx([0.25, 1])


@pytest.mark.parametrize("rare", [5.25, 2.0])
def test_a_rare_value_that_the_sample_lacks_becomes_a_knot(rare, monkeypatch):
    monkeypatch.setattr(Rows, "sample", lambda rows: Rows(rows.X[:4]))
    stats = stats_of(np.r_[np.full(18, 5.0), rare, rare], np.arange(20))
    assert_allclose(stats.landmarks.X[4:], [[rare, 0]])
    assert stats.ranks.knots[0, [0, -1]] == approx(sorted([5, rare]))


def test_a_rare_level_has_a_share_under_a_tenth():
    row = np.arange(100)
    stats = stats_of(row < 9, row >= 9, row < 11, row**2)
    usual = np.sqrt(9 / 91)
    assert stats.outside_rare_levels(stats.standard) == approx([-usual, usual, 0, 0])
    stats = stats_of(row < 11, row**2)
    assert stats.outside_rare_levels(stats.standard) is None


@pytest.mark.parametrize(
    ("likeness", "is_separable"), [(0.9998, True), (0.9999, True), (-0.99991, False)]
)
def test_nearly_identical_and_constant_columns_get_no_pair_weight(likeness, is_separable):
    stats = stats_of(*X.T, np.ones(120))
    weights = np.array([[0, 0.5, 0, 1], [0.5, 0, 0, 1], [0, 0, 0, 1], [1, 1, 1, 0]])
    pairs = stats.pairs(weights, np.full((4, 4), likeness))
    assert np.argwhere(pairs.targeted).tolist() == [[0, 1], [1, 0]]
    assert_allclose(pairs.weights, 0.5 * pairs.targeted * is_separable)
    merged = pairs.merged(np.array([5, 6, 6, 7])).tolist()
    assert merged == ([0, 1, 1, 2] if is_separable else [0, 0, 0, 1])


def test_global_balancing_weighs_a_pair_by_the_ratios_of_its_variances():
    row = np.arange(20)
    terms = balancing_problem(stats_of(row % 2, row < 4, row < 10, 0 * row)).terms
    even = 2 / (0.25 / 0.16 + 0.16 / 0.25)
    expected = np.pad([[0, 1, even], [1, 0, 1], [even, 1, 0]], (0, 1))
    assert_allclose(terms.pair_weights, expected)
    assert_allclose(terms.mean_weights[:3], [1, 4, 1])
    product = np.outer(*terms.factors)
    assert_allclose((product + product.T) / 2 * (expected > 0), expected)


@pytest.mark.parametrize(("n_rows", "count"), [(13, 1), (14, 0), (15, 0)])
def test_fewer_than_two_rows_for_each_term_overfit(n_rows, count):
    """Three columns give seven terms: three pairs, three means and the total weight."""
    weigher = sf.Decorrelator(min_ess=0.9).fit(X[:n_rows])
    with warnings.catch_warnings(record=True, action="always") as caught:
        weigher.weigh(X)
    assert [w.category for w in caught] == [OverfitWarning] * count


def test_equal_weights_cannot_overfit():
    with warnings.catch_warnings(action="error"):
        assert sf.Decorrelator(min_ess=1).fit(X[:5]).weigh(X) == approx(1)


def test_the_report_has_the_correlations_of_the_fourier_features():
    weigher = sf.Decorrelator(features="rff", n_frequencies=1, random_state=0).fit(X)
    features = weigher._function.score.features
    inner, (frequency, phase) = features.inner, features.waves[:, 0, :2].T
    z = np.cos(frequency * ((X - inner.shift) * inner.scale + inner.offset) + phase)
    sizes = []
    for weights in (None, weigher.weights_):
        cov = np.cov(z.T, aweights=weights)
        correlation = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
        sizes.append(np.abs(correlation[np.triu_indices(3, 1)]).mean())
    assert weigher.report()._fourier == approx(sizes, abs=1e-5)


@pytest.mark.parametrize("base", [None, rng.uniform(0.5, 2, 120)])
def test_instability_is_the_deviation_of_a_correlation_between_environments(base):
    labels, correlations = np.arange(120) % 3, []
    for label in range(3):
        cov = np.cov(X.T, aweights=(labels == label) * (1 if base is None else base))
        correlations.append(cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal())))
    weigher = sf.DVD().fit(X, sample_weight=base, environments=labels)
    assert_allclose(weigher.instability_, np.std(correlations, axis=0), atol=1e-9)


def test_a_category_is_as_unstable_as_its_least_stable_level():
    def moments(u, v, variance=4):
        return np.array([[1, 0, 0, 0], [0, 1, u, u], [0, u, 1, v], [0, u, v, variance]])

    schema = Schema(["x", "g"], [None, Category(["u", "v"], np.full(2, 0.5))])
    found = _instability([moments(0.2, 0), moments(0.8, 1.8)], schema)
    assert_allclose(found, [[0, 0.3], [0.3, 0]])


def test_an_environment_in_which_a_column_is_constant_is_ignored():
    varying, constant = np.array([[1, 0, 0], [0, 4, 1], [0, 1, 4]]), np.diag([1, 4, 0])
    for moments in ([varying, constant], [constant, constant]):
        assert not _instability(moments, Schema(["a", "b"], [None, None])).any()


@pytest.mark.parametrize(
    ("count", "labels"), [(1, [0] * 5), (2, [1, 0, 0, 0, 0]), (9, [2, 0, 1, 1, 1])]
)
def test_clusters_are_numbered_from_the_most_stable(count, labels):
    instability = np.outer([0.9, 0.3, 0.4, 0.4, 0.4 + 1e-12], np.ones(5))
    assert _cluster(instability, count).tolist() == labels


def test_without_environments_each_column_is_a_cluster():
    with pytest.warns(InputWarning, match="no environments, so it decorrelates every pair"):
        weigher = sf.DVD().fit(X)
    assert (weigher.clusters_.tolist(), weigher.instability_.any()) == ([0, 1, 2], False)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(600), "from 2 to 256 labels with weight"),
        (np.arange(600) % 257, "from 2 to 256 labels with weight"),
        (np.arange(599), r"or have shape \(600,\); got \(599,\)"),
        (np.arange(601), r"or have shape \(600,\); got \(601,\)"),
    ],
)
def test_unusable_environments_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        sf.DVD().fit(np.tile(X, (5, 1)), environments=labels)


@pytest.mark.parametrize("count", [2, 256])
def test_the_fewest_and_the_most_environments(count):
    weigher = sf.DVD(n_clusters=1).fit(np.tile(X, (5, 1)), environments=np.arange(600) % count)
    assert weigher.weights_ == approx(1)


def test_a_weigher_without_terms_does_not_warn_of_overfitting():
    weigher = sf.SRDO(random_state=0).fit(X)
    with warnings.catch_warnings(action="error", category=OverfitWarning):
        assert weigher.weigh(X[:5]).shape == (5,)
