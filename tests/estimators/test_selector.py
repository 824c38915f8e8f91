import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import stablefit as sf
from planted import correlated_causes, echo, wages
from stablefit._solvers.evidence.sandwich import Fit
from support import assert_close, correlated, finite_differences, uneven_weights, worst_error


@pytest.mark.parametrize(("n", "p", "r"), [(2000, 10, 1.7), (2000, 10, 2.5), (4000, 20, 1.7)])
@pytest.mark.parametrize("signs", [False, True], ids=["regression", "classification"])
def test_it_keeps_the_causes_and_drops_the_biased_columns(n, p, r, signs):
    for seed in range(2000, 2003):
        X, y = sf.datasets.make_selection_bias(n, p, r=r, random_state=seed)
        y, biased = y > 0 if signs else y, np.arange(p) >= p - p // 10
        selector = sf.StableSelector().fit(X, y)
        assert selector.support_[: p // 2].all() and np.array_equal(selector.unstable_, biased)
        assert selector.survival_[biased].max() < 0.8 and not selector.support_[biased].any()
        assert sf.StableSelector(min_ess=1).fit(X, y).support_[biased].all()


def test_a_pipeline_beats_least_squares():
    X, y = sf.datasets.make_selection_bias(random_state=0)
    pipeline = make_pipeline(sf.StableSelector(), LinearRegression()).fit(X, y)
    assert worst_error(pipeline) < 0.8 * worst_error(LinearRegression().fit(X, y))


@pytest.mark.parametrize("curve", [lambda x: x, lambda x: x**3, np.tanh])
def test_correlated_causes_are_kept(curve):
    X = correlated(2000, 5)
    y = (
        curve(X[:, 0])
        + X[:, 1]
        + 2 * np.tanh(X[:, 2])
        + np.random.default_rng(1).normal(0, 0.5, 2000)
    )
    assert sf.StableSelector().fit(X, y).support_[:3].all()


def test_frames_classes_and_awkward_columns():
    X, y = sf.datasets.make_selection_bias(random_state=0)
    site = np.arange(2000) % 3
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(copy=X[:, 0], flat=1, site=np.array(list("abc"))[site])
    )
    expected = ["x0", "x1", "x2", "x3", "x4", "copy", "site"]
    for target in (y + site, np.digitize(y + site, [0.3, 1.7])):
        assert sf.StableSelector().fit(frame, target).get_feature_names_out().tolist() == expected


def test_categories_reach_the_next_step():
    X, site = correlated(1000, 3), np.arange(1000) % 4
    frame = pd.DataFrame(X).add_prefix("x").assign(site=pd.Categorical(site), flag=X[:, 2] > 0)
    y = X[:, 0] + 5 * (site == 1) + 0.1 * np.sin(np.arange(1000))
    assert (
        make_pipeline(sf.StableSelector(), sf.DWRRegressor()).fit(frame, y).score(frame, y) > 0.99
    )


def test_noise_is_not_kept_for_being_rare():
    X, noise = correlated(1000, 2), np.random.default_rng(1).standard_normal(1000)
    flags = np.column_stack([X, np.eye(1000)[:, :10]])
    assert sf.StableSelector().fit(flags, X.sum(axis=1) + noise).support_.sum() == 2
    with pytest.warns(UserWarning, match="No column has a significant effect"):
        assert sf.StableSelector().fit(flags, noise).support_.sum() == 1


def test_too_few_rows_keep_everything_and_say_so():
    with pytest.warns(UserWarning, match="keeps every column"):
        assert sf.StableSelector().fit(correlated(20, 30), np.arange(20.5)[:20]).support_.all()


def test_covariances_come_from_the_derivatives_in_the_rows_counts():
    table, counts = correlated(30, 5) + 0.5, uneven_weights(30, seed=2)

    def influence(weights, column):
        def coefficient(at):
            root = np.sqrt(weights * at)[:, None]
            design = np.column_stack([table[:, 2:], np.ones(30)])
            return np.linalg.lstsq(root * design, root * table[:, :2])[0][column, 1]

        return finite_differences(coefficient, counts)

    weights = uneven_weights(30), 1.0
    weighted, plain = (np.array([influence(w, j) for j in range(3)]) for w in weights)
    first, second = (Fit(table, 2, np.arange(3, 6), counts, w) for w in weights)
    assert_close(first.covariance(second, 1), (weighted * counts) @ plain.T, 1e-6)
    assert_close(first.covariance(first, 1), (weighted * counts) @ weighted.T, 1e-6)


@pytest.mark.parametrize("kind", ["noisy", "reversed"])
def test_real_predictors_are_stable_beside_a_planted_column(kind):
    X, y = wages()
    selector = sf.StableSelector().fit(X.assign(planted=echo(y, kind, 0.2)), y)
    assert selector.support_.tolist() == (~selector.unstable_).tolist() == [True] * 4 + [False]


def test_an_effect_of_the_label_does_not_push_the_causes_out():
    (X, y, _), _ = sf.datasets.make_anticausal(task="classification", n_test=1, random_state=1003)
    selector = sf.StableSelector().fit(X, y)
    assert selector.support_[1:9].all() and np.flatnonzero(selector.unstable_).tolist() == [9]


@pytest.mark.parametrize("selected", [False, True])
def test_a_stand_in_for_highly_correlated_causes(selected):
    for seed in range(3):
        selector = sf.StableSelector().fit(*correlated_causes(seed, selected))
        assert np.flatnonzero(selector.unstable_).tolist() == [9]
