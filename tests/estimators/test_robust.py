import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LinearRegression

import stablefit as sf
from reference.dual import standardised
from stablefit.baselines import DRO, EIIL, IRM
from support import assert_close, correlated

MODELS = [IRM(), EIIL(), DRO(), sf.SALRegressor()]


@pytest.fixture(scope="module")
def data():
    return sf.datasets.make_anticausal(random_state=3)


def test_sal_makes_the_effect_cheap_and_beats_least_squares(data):
    (X, y, environments), (X_test, y_test, tests) = data
    sal, ols = sf.SALRegressor().fit(X, y, environments), LinearRegression().fit(X, y)
    ours, plain = (
        sf.metrics.environment_errors(y_test, m.predict(X_test), tests) for m in (sal, ols)
    )
    assert ours.worst < 0.6 * plain.worst
    assert sal.costs_.argmin() == 9


def test_sal_does_not_hang_on_rounding(data):
    X, y, environments = data[0]
    rng = np.random.default_rng(0)
    counts = rng.integers(3, size=len(y))
    expected = sf.SALRegressor().fit(X, y, environments, counts).coef_
    for _ in range(30):
        nudged = X * (1 + 1e-13 * rng.standard_normal(X.shape))
        assert_close(sf.SALRegressor().fit(nudged, y, environments, counts).coef_, expected, 1e-3)


def test_irm_ignores_an_effect_as_its_penalty_grows():
    rng = np.random.default_rng(0)
    environments = np.repeat([0.1, 1.5], 20_000)
    cause = rng.standard_normal(40_000)
    y = cause + rng.standard_normal(40_000)
    X = np.column_stack([cause, y + environments * rng.standard_normal(40_000)])
    assert_close(
        IRM(penalty=0).fit(X, y, environments).coef_, LinearRegression().fit(X, y).coef_, 1e-6
    )
    assert IRM(penalty=1e5).fit(X, y, environments).coef_ == pytest.approx([1, 0], abs=0.1)


def test_dro_minimises_its_objective(data):
    X, y = standardised(data[0][0]), standardised(data[0][1])
    best = minimize(lambda b: np.std(y - X @ b) + 0.2 * np.linalg.norm(b), np.ones(10), tol=1e-10).x
    assert_close(DRO(radius=0.2).fit(X, y).coef_, best, 1e-5)
    assert np.abs(DRO(radius=100).fit(X, y).coef_).max() < 1e-8


def test_eiil_is_irm_on_the_split_that_least_squares_violates_most(data):
    X, y, _ = data[0]
    model, fitted = EIIL().fit(X, y), LinearRegression().fit(X, y).predict(X)
    assert np.mean(model.environments_ == ((fitted - y.mean()) * (fitted - y) > 0)) > 0.999
    assert np.array_equal(model.coef_, IRM().fit(X, y, model.environments_).coef_)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_weights_scales_and_awkward_columns(data, model):
    X, y, environments = data[0]
    counts = np.random.default_rng(0).integers(3, size=len(y))
    expected = model.fit(*(array.repeat(counts, axis=0) for array in data[0])).predict(X)
    moved = np.column_stack([X * 1e3 + 5e4, np.ones(len(y))])
    assert_close(model.fit(moved, y, environments, counts).predict(moved), expected, 1e-3)
    assert model.fit(X[:, [0, 0, 1]], np.full(len(y), 7), environments).predict(X[:1, :3]) == [7]


@pytest.mark.parametrize("model", [IRM(), sf.SALRegressor()], ids=str)
def test_environments_are_required(data, model):
    with pytest.raises(ValueError, match="needs environments"):
        model.fit(*data[0][:2])


def test_eiil_finds_the_split_that_gradient_ascent_does():
    """The paper learns soft assignments that maximise the IRM penalty of least squares."""
    X = correlated(300, 3)
    y = X.sum(axis=1) + np.random.default_rng(1).standard_normal(300)
    fitted = LinearRegression().fit(X, y - y.mean()).predict(X)
    violation, logits = (
        fitted * (fitted - (y - y.mean())),
        np.random.default_rng(2).normal(size=300),
    )
    for _ in range(200):
        share = 1 / (1 + np.exp(-logits))
        logits += 0.1 * np.sign((share @ violation - (1 - share) @ violation) * violation)
    agrees = (logits > 0) == sf.baselines.EIIL().fit(X, y).environments_
    assert agrees.all() or not agrees.any()
