import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from threadpoolctl import threadpool_limits

import stablefit as sf
from reference.decorrelation import correlation, ess
from support import assert_close, correlated, uneven_weights


@pytest.fixture(params=["rank", "linear"])
def features(request):
    return request.param


def assert_within_limits(weigher, base=None):
    w = weigher.weights_
    assert np.average(w, weights=base) == pytest.approx(1, abs=1e-12)
    assert weigher.min_weight <= w.min() <= w.max() <= (weigher.max_weight or np.inf)
    assert ess(w, base) >= weigher.min_ess - 1e-15
    assert weigher.ess_ == pytest.approx(ess(w, base), abs=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_defaults_cut_a_strong_correlation(features, seed):
    X = np.random.default_rng(seed).standard_normal((128, 8))
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    weigher = sf.Decorrelator(features=features).fit(X)
    assert_within_limits(weigher)
    assert weigher.converged_
    assert correlation(X, weigher.weights_)[0, 1] < 0.75 * np.corrcoef(X.T)[0, 1]
    assert np.array_equal(weigher.weights_, sf.Decorrelator(features=features).fit(X).weights_)


@pytest.mark.parametrize("shape", [(400, 3), (400, 10), (30, 40)], ids=str)
def test_ess_rises_with_its_floor(features, shape):
    X = correlated(*shape)
    floors = [0, 0.05, 0.1, 0.3, 0.5, 0.51, 0.7, 0.9, 0.999, 1]
    fits = [sf.Decorrelator(features=features, min_ess=floor).fit(X) for floor in floors]
    for weigher in fits:
        assert_within_limits(weigher)
    reached = [weigher.ess_ for weigher in fits]
    assert reached == sorted(reached)
    assert reached[-3] == pytest.approx(0.9, abs=1e-3)
    assert np.all(fits[-1].weights_ == 1)


@given(
    n=st.integers(1, 200),
    p=st.integers(1, 25),
    min_ess=st.floats(0.3, 1),
    min_weight=st.floats(0, 1),
    max_weight=st.none() | st.floats(1, 5),
    weighted=st.booleans(),
    power=st.integers(-25, 25),
)
def test_limits_always_hold(
    features, dtype, n, p, weighted, power, min_ess, min_weight, max_weight
):
    X = correlated(n, p, dtype, seed=n) ** 3 * dtype(10.0**power)
    base = uneven_weights(n) * (np.arange(n) % 4 != 1) if weighted else None
    limits = {"min_ess": min_ess, "min_weight": min_weight, "max_weight": max_weight}
    weigher = sf.Decorrelator(features=features, **limits).fit(X, sample_weight=base)
    assert_within_limits(weigher, base)


def test_max_weight_binds(features):
    X = correlated(2000, 6).cumsum(axis=1)
    assert sf.Decorrelator(features=features, min_ess=0.1).fit(X).weights_.max() > 5
    weigher = sf.Decorrelator(features=features, min_ess=0.1, max_weight=5).fit(X)
    assert_within_limits(weigher)
    assert weigher.weights_.max() > 4.99


def test_without_a_floor_binary_columns_become_uncorrelated():
    cells = np.array(list(itertools.product([0, 1], repeat=4)))
    X = np.repeat(cells, 1 + 6 * (cells[:, 0] == cells[:, 1]) + cells[:, 2:].prod(axis=1), axis=0)
    weigher = sf.Decorrelator(min_ess=0, tol=1e-8).fit(X)
    assert_close(correlation(X, weigher.weights_), np.eye(4), 1e-7)


@pytest.mark.parametrize("shape", [(300, 5), (20, 30)], ids=str)
def test_one_pass_warns_and_still_respects_the_limits(shape):
    with pytest.warns(ConvergenceWarning, match=r"max_iter=1 .* left\..* Raise max_iter"):
        weigher = sf.Decorrelator(max_iter=1).fit(correlated(*shape))
    assert (weigher.converged_, weigher.n_iter_) == (False, 1)
    assert "NOT CONVERGED" in str(weigher.report())
    assert_within_limits(weigher)


def test_sample_weight_counts_rows(features):
    X, counts = correlated(300, 4), np.random.default_rng(0).integers(4, size=300)
    weighted = sf.Decorrelator(features=features).fit(X, sample_weight=counts)
    repeated = sf.Decorrelator(features=features).fit(np.repeat(X, counts, axis=0))
    assert_close(np.repeat(weighted.weights_, counts), repeated.weights_, 1e-8)
    assert_close(weighted.report().correlation_after, repeated.report().correlation_after, 1e-8)
    assert_within_limits(weighted, counts)


def test_sample_weight_steers_the_sample_of_a_large_table():
    X, base = correlated(100_000, 3), np.zeros(100_000)
    X[:500], base[:500] = X[:500] + 100, 1
    weigher = sf.Decorrelator().fit(X, sample_weight=base)
    assert np.std(weigher.weights_[:500] - sf.Decorrelator().fit(X[:500]).weights_) < 0.02


def test_groups_and_zero_pair_weights_leave_pairs_alone():
    X = correlated(3000, 3)
    X[:, 1] += X[:, 0] - X[:, 2]
    grouped = sf.Decorrelator(groups=["a", "a", "b"], features="linear").fit(X)
    after = correlation(X, grouped.weights_)
    assert after[0, 1] > 0.2 and np.abs(after[2, :2]).max() < 1e-3
    pairs = 7 * np.array([[0, 0, 1], [0, 0, 1], [1, 1, 0]])
    masked = sf.Decorrelator(pair_weights=pairs, features="linear").fit(X)
    assert np.array_equal(masked.weights_, grouped.weights_)


@pytest.mark.filterwarnings("ignore::stablefit.exceptions.OverfitWarning")
@pytest.mark.parametrize("shape", [(4000, 4), (20, 30)], ids=str)
def test_weigh_repeats_the_training_weights(features, dtype, shape):
    X = correlated(*shape, dtype)
    weigher = pickle.loads(pickle.dumps(sf.Decorrelator(features=features).fit(X)))
    assert np.array_equal(weigher.weigh(X), weigher.weights_)
    assert np.array_equal(weigher.weigh(X[7:8]), weigher.weights_[7:8])


def test_weigh_decorrelates_new_rows(features):
    train, new = np.split(correlated(8000, 3), 2)
    w = sf.Decorrelator(features=features).fit(train).weigh(new)
    assert w.mean() == pytest.approx(1, abs=0.05)
    assert abs(correlation(new, w)[0, 1]) < 0.3 * np.corrcoef(new.T)[0, 1]


def test_weigh_warns_and_stays_in_range_after_a_wide_fit():
    train, new = np.split(correlated(100, 60) ** 3, 2)
    weigher = sf.Decorrelator().fit(train)
    with pytest.warns(UserWarning, match="carry over poorly"):
        assert weigher.weigh(new).max() <= weigher.weights_.max()


def test_small_skewed_table_converges():
    assert sf.Decorrelator(features="linear").fit(np.exp(2 * correlated(200, 20))).converged_


def test_weigh_names_a_row_that_overflows():
    X = correlated(100, 3, np.float32)
    weigher = sf.Decorrelator(features="linear").fit(X)
    X[4] = 1e30
    with pytest.raises(ValueError, match="Row 4"):
        weigher.weigh(X)


def test_weights_do_not_depend_on_threads_or_layout():
    X = correlated(100_000, 8, np.float32)
    with threadpool_limits(1):
        expected = sf.Decorrelator().fit(X).weights_
    with threadpool_limits(3, "openmp"):
        assert np.array_equal(sf.Decorrelator().fit(np.asfortranarray(X)).weights_, expected)


class TestAwkwardColumns:
    def test_constant_column_changes_nothing(self, features, dtype):
        X = correlated(300, 3, dtype)
        weigher = sf.Decorrelator(features=features).fit(np.insert(X, 1, 0.1, axis=1))
        assert_close(weigher.weights_, sf.Decorrelator(features=features).fit(X).weights_, 1e-3)
        assert weigher.report().constant == ["x1"]

    def test_duplicate_is_named(self, features, dtype):
        weigher = sf.Decorrelator(features=features).fit(correlated(300, 3, dtype)[:, [0, 0, 1, 2]])
        assert_within_limits(weigher)
        assert weigher.report().not_separable == [("x0", "x1")]
        assert "Not separable: x0 ~ x1" in str(weigher.report())

    def test_rare_level_keeps_weight(self, features):
        X = correlated(500, 4)
        X[:, 3] = X[:, 0] >= np.sort(X[:, 0])[-2]
        weigher = sf.Decorrelator(features=features).fit(X)
        assert_within_limits(weigher)
        assert weigher.weights_[X[:, 3] == 1].mean() > 0.5

    @pytest.mark.parametrize("kind", [bool, np.int8, np.int64])
    def test_all_binary(self, features, kind):
        X = (correlated(500, 6) > 0.5).astype(kind)
        after = correlation(X, sf.Decorrelator(features=features).fit(X).weights_)
        assert np.abs(after - np.eye(6)).max() < 0.3 * np.abs(np.corrcoef(X.T) - np.eye(6)).max()

    @pytest.mark.parametrize("shape", [(50, 1), (1, 5), (2, 2)], ids=str)
    def test_nothing_to_do(self, features, shape):
        weigher = sf.Decorrelator(features=features).fit(correlated(*shape))
        assert np.all(weigher.weights_ == 1)
        assert "100.0%" in str(weigher.report())

    def test_offset_in_float32(self, features):
        X = correlated(2000, 3, np.float32)
        X[:, 0] = np.sign(X[:, 0])
        expected = sf.Decorrelator(features=features).fit(X).weights_
        X[:, 0] += 1e6
        assert_close(sf.Decorrelator(features=features).fit(X).weights_, expected, 1e-4)

    def test_strided_read_only_input(self, features):
        X, base = correlated(600, 8), uneven_weights(600)
        X.flags.writeable = base.flags.writeable = False
        view, fit = X[::-2, ::2], sf.Decorrelator(features=features).fit
        expected = fit(view.copy(), sample_weight=base[::2].copy()).weights_
        assert_close(fit(view, sample_weight=base[::2]).weights_, expected, 1e-9)


@pytest.mark.parametrize(
    "option",
    [
        {"features": "ranks"},
        {"n_frequencies": 0},
        {"n_frequencies": 2000, "features": "rff"},
        {"min_ess": 50},
        {"min_ess": np.nan},
        {"min_ess": "0.5"},
        {"min_weight": -0.1},
        {"max_weight": 0.5},
        {"max_iter": 0},
        {"max_iter": 2.5},
        {"tol": -1},
        {"groups": [0]},
        {"pair_weights": np.ones(3)},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sf.Decorrelator(**option).fit(correlated(20, 3))


@pytest.mark.parametrize("base", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, np.inf, 1]])
def test_bad_sample_weight_is_named(base):
    with pytest.raises(ValueError, match="sample_weight"):
        sf.Decorrelator().fit(correlated(3, 2), sample_weight=base)


def test_unfitted():
    with pytest.raises(NotFittedError):
        sf.Decorrelator().report()


def test_the_progress_bar_names_the_weigher(capsys):
    sf.GlobalBalancer(verbose=True).fit(correlated(100, 3))
    assert "GlobalBalancer: " in capsys.readouterr().err


@pytest.mark.parametrize(("verbose", "shown"), [(True, True), (False, False), (None, False)])
def test_progress_bar(capsys, verbose, shown):
    sf.Decorrelator(verbose=verbose).fit(correlated(100, 3))
    assert ("passes" in capsys.readouterr().err) == shown
