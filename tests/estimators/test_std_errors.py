import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import stablefit as sf
from support import assert_close, correlated, uneven_weights


def hc3(X, weights, residuals, curvature):
    A = np.column_stack([np.ones(len(X)), X])
    bread = np.linalg.inv((A.T * weights * curvature) @ A)
    leverage = weights * curvature * ((A @ bread) * A).sum(axis=1)
    scores = A * (weights * residuals / (1 - leverage))[:, None]
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread))


@pytest.mark.parametrize("base", [None, uneven_weights(200)], ids=["plain", "weighted"])
def test_they_match_the_formula(base):
    X = correlated(200, 3) * [1, 50, 0.1] + [0, 300, -2]
    y = X[:, 0] + correlated(200, 1, seed=3)[:, 0] * (1 + np.abs(X[:, 0]))
    for model, target in [(sf.DWRRegressor(), y), (sf.DWRClassifier(alpha=0), y > 0)]:
        model.fit(X, target, base)
        fitted, weights = X @ model.coef_.ravel() + model.intercept_, model.weights_
        fitted, curvature = (
            (fitted, 1) if target is y else (expit(fitted), expit(fitted) * expit(-fitted))
        )
        expected = hc3(X, weights if base is None else weights * base, target - fitted, curvature)
        actual = np.r_[model.intercept_std_error_, model.std_errors_.ravel()]
        assert (
            actual == pytest.approx(expected, 1e-6) and model.std_errors_.shape == model.coef_.shape
        )


def test_whole_weights_count_rows():
    X, counts = correlated(200, 4), np.random.default_rng(0).integers(4, size=200)
    model = sf.DWRRegressor(features="linear", tol=1e-8)
    weighted, rows = model.fit(X[:, 1:], X[:, 0], counts).std_errors_, X.repeat(counts, axis=0)
    assert_close(weighted, model.fit(rows[:, 1:], rows[:, 0]).std_errors_, 1e-5)


def test_intervals_cover():
    covered, classes = [], []
    for seed in range(150):
        rng, X = np.random.default_rng(seed + 500), correlated(400, 3)
        model = sf.DWRRegressor().fit(X, X.sum(axis=1) + rng.normal(0, 0.5 + np.abs(X[:, 0])))
        covered.append(np.abs(model.coef_ - 1) < 1.96 * model.std_errors_)
        model = sf.DWRClassifier().fit(X, (X + rng.gumbel(size=X.shape)).argmax(axis=1))
        classes.append(np.abs(model.coef_ - (np.eye(3) - 1 / 3)) < 1.96 * model.std_errors_)
    assert 0.92 < np.mean(covered) < 0.98 and 0.92 < np.mean(classes) < 0.98


def test_categories_constants_and_the_lasso():
    X = pd.DataFrame(correlated(300, 2), columns=["a", "y"]).assign(g=list("uvw") * 100, flat=1.0)
    y = X.pop("y")
    errors = sf.DWRRegressor().fit(X, y).std_errors_
    assert (errors[:4] > 0.01).all() and (errors[:4] < 0.3).all() and errors[4] == 0
    assert sf.DWRRegressor(alpha=0.1, l1_ratio=1).fit(X, y).std_errors_ is None
