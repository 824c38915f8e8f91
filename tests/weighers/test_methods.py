"""Each method on the problem that it was made for. Uniform weights would fail every comparison."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier

import stablefit as sf
from reference.decorrelation import correlation
from stablefit._solvers import ratio, vae, wide
from support import assert_close, correlated, finite_differences, uneven_weights, worst_error


def equation_4(X, w):
    means = [
        [np.average(X[X[:, j] == v], 0, w[X[:, j] == v]) for v in (0, 1)] for j in range(X.shape[1])
    ]
    return sum(np.square(np.delete(one - zero, j)).sum() for j, (zero, one) in enumerate(means))


@pytest.mark.parametrize("seed", range(3))
def test_proposition_3_3(seed):
    cells = np.array(list(itertools.product([0, 1], repeat=5)))
    X = np.vstack([cells, correlated(1000, 5, seed=seed) > [0, 0.5, -0.5, 1, 0]])
    assert equation_4(X, np.ones(len(X))) > 0.5
    assert equation_4(X, sf.GlobalBalancer(min_ess=0, min_weight=0).fit(X).weights_) < 1e-8


def test_global_balancing_splits_at_the_median():
    X = np.exp(correlated(500, 4))
    weights = sf.GlobalBalancer().fit(X).weights_
    assert_close(
        weights, sf.GlobalBalancer().fit(np.greater(X, np.median(X, axis=0))).weights_, 1e-6
    )


def test_global_balancing_agrees_between_the_solvers(monkeypatch):
    X = correlated(60, 25) > np.linspace(-1, 1, 25)
    newton = sf.GlobalBalancer(min_ess=0.8).fit(X).weights_
    monkeypatch.setattr(wide, "cost_in_passes", lambda dual: np.inf)
    quasi_newton = sf.GlobalBalancer(min_ess=0.8).fit(X).weights_
    assert not np.array_equal(newton, quasi_newton)
    assert_close(newton, quasi_newton, 1e-4)


def test_global_balancing_with_binary_features():
    def draw(agreement, seed):
        rng = np.random.default_rng(seed)
        causes = rng.random((4000, 2)) < 0.5
        both = causes.all(axis=1)
        return np.column_stack([causes, both == (rng.random(4000) < agreement)]), both * 1.0

    train, (X, y) = draw(0.9, 0), draw(0.1, 1)
    models = sf.Reweighted(LinearRegression(), sf.GlobalBalancer(min_ess=0.3)), LinearRegression()
    ours, plain = (np.std(model.fit(*train).predict(X) - y) for model in models)
    assert ours < 0.85 * plain


@pytest.mark.parametrize(
    "classifier", [None, KNeighborsClassifier(60)], ids=["default", "neighbours"]
)
def test_srdo_with_collinear_columns_and_a_wrong_model(classifier):
    def draw(rho, seed):
        X = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 3000)
        return X, X[:, 0] + np.tanh(3 * X[:, 0]) * (X[:, 0] * X[:, 1] > 1) * 2

    train, (X, y) = draw(0.8, 0), draw(-0.8, 1)
    models = sf.Reweighted(LinearRegression(), sf.SRDO(classifier, min_ess=0.3)), LinearRegression()
    ours, plain = (np.std(model.fit(*train).predict(X) - y) for model in models)
    assert ours < 0.9 * plain


def test_srdo_is_cross_fitted():
    """A classifier that learns rows by heart would otherwise call every real row real."""
    X = correlated(1000, 3)
    weigher = sf.SRDO(KNeighborsClassifier(30, weights="distance")).fit(X)
    assert correlation(X, weigher.weights_)[0, 1] < 0.75 * np.corrcoef(X.T)[0, 1]
    with pytest.raises(ValueError, match="cannot be saved without pickle"):
        weigher.save("never-written")
    with pytest.raises(ValueError, match="classifier must be"):
        sf.SRDO(LinearRegression()).fit(X)


def test_srdo_on_a_table_of_four_cells():
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [400, 100, 100, 400], axis=0)
    assert abs(correlation(X, sf.SRDO().fit(X).weights_)[0, 1]) < 0.1


def test_dvd_parts_only_the_unstable_column():
    X, y = sf.datasets.make_selection_bias(random_state=0)
    others = [sf.datasets.make_selection_bias(r=r, random_state=1)[0] for r in (-2, 1.3)]
    model = sf.Reweighted(LinearRegression(), sf.DVD()).fit(X, y, environments=others)
    assert model.weigher_.clusters_.tolist() == [0] * 9 + [1]
    assert worst_error(model) < 0.93 * worst_error(LinearRegression().fit(X, y))
    pooled = sf.DVD().fit(np.vstack([X, *others]), environments=np.repeat(list("abc"), 2000))
    assert_close(pooled.instability_, model.weigher_.instability_, 1e-9)
    with pytest.warns(UserWarning, match="no environments"):
        assert np.array_equal(sf.DVD().fit(X).weights_, sf.Decorrelator().fit(X).weights_)
    with pytest.raises(ValueError, match="from 2 to 256 labels"):
        sf.DVD().fit(X, environments=np.zeros(2000))


def test_vsr_removes_confounding_from_a_bundle():
    X, treatments, outcome = sf.datasets.make_bundle_treatments(random_state=0)
    weigher = sf.VSR().fit(X, treatments)
    ours, plain = (
        np.linalg.norm(
            LinearRegression().fit(treatments, outcome, w).coef_ - np.repeat([1 / 3, 0], 6)
        )
        for w in (weigher.weights_, None)
    )
    assert ours < 0.75 * plain
    with pytest.raises(ValueError, match="y has 3 treatments, but fit saw 12"):
        weigher.weigh(X, treatments[:, :3])
    with pytest.raises(ValueError, match="0 or 1, but is 2 in column"):
        sf.VSR().fit(X, 2 * treatments)


def test_vsr_with_a_rare_covariate_and_named_treatments():
    X, treatments, _ = sf.datasets.make_bundle_treatments(1000, random_state=0)
    rare, named = (
        np.column_stack([X, np.arange(1000) < 1]),
        pd.DataFrame(treatments).add_prefix("t"),
    )
    weigher = sf.VSR().fit(rare, named)
    assert weigher.weights_[0] < 5 and weigher.weights_[1:].std() > 0.5
    assert weigher.report().names[0] == "t0"
    with pytest.raises(ValueError, match="in that order"):
        weigher.weigh(rare, named.iloc[:, ::-1])


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    bundles, noise = (correlated(40, 3) > 0) * 1.0, rng.standard_normal((40, 2))
    half = rng.standard_normal((3, 3))
    for function, at in [
        (
            lambda flat: vae.negative_elbo(flat, bundles, uneven_weights(40) / 40, noise),
            rng.normal(0, 0.5, 19),
        ),
        (lambda form: ratio.logistic_loss(form, noise, bundles[:, 0], 0.1), half + half.T),
    ]:
        assert_close(function(at)[1], finite_differences(lambda x, f=function: f(x)[0], at), 1e-7)
