import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge

import stablefit as sf
from support import assert_close, correlated, uneven_weights


@pytest.fixture(scope="module")
def data():
    X, y = sf.datasets.make_selection_bias(600, random_state=0)
    return X * np.logspace(-2, 2, 10) + 3, y


def standardised(X, w):
    return (X - np.average(X, 0, w)) / np.sqrt(np.cov(X.T, aweights=w, bias=True).diagonal())


def test_dwr_is_more_stable_than_ols():
    results = []
    for seed in range(100, 120):
        X, y = sf.datasets.make_selection_bias(random_state=seed)
        X_test, y_test, rates = sf.datasets.make_selection_bias_environments(500, random_state=seed)
        for model in (sf.DWRRegressor(), LinearRegression()):
            errors = sf.metrics.environment_errors(y_test, model.fit(X, y).predict(X_test), rates)
            results.append([errors.mean, errors.std])
    mean, std = np.mean(results[::2], axis=0) / np.mean(results[1::2], axis=0)
    assert mean <= 0.91 and std <= 0.45


def test_classifier_is_better_where_the_bias_reverses():
    X, y = sf.datasets.make_selection_bias(4000, r=2.5, random_state=0)
    X_test, y_test = sf.datasets.make_selection_bias(4000, r=-3, random_state=1)
    plain = LogisticRegression().fit(X, y > 0).score(X_test, y_test > 0)
    assert sf.DWRClassifier().fit(X, y > 0).score(X_test, y_test > 0) > plain + 0.02


def test_regressor_is_weighted_least_squares(data):
    X, y = data
    base = uneven_weights(len(X))
    model = sf.DWRRegressor().fit(X, y, sample_weight=base)
    expected = LinearRegression(tol=1e-12).fit(X, y, model.weights_ * base)
    assert_close(model.coef_, expected.coef_, 1e-9)
    assert_close(model.intercept_, expected.intercept_, 1e-9)
    assert np.array_equal(model.weights_, sf.Decorrelator().fit(X, sample_weight=base).weights_)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_regressor_penalties_match_elastic_net(data, l1_ratio):
    X, y = data
    model = sf.DWRRegressor(alpha=0.1, l1_ratio=l1_ratio).fit(X, y)
    Z = standardised(X, model.weights_)
    peer = ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-10) if l1_ratio else Ridge(0.1 * len(X))
    expected = peer.fit(Z, y, model.weights_)
    assert_close(model.predict(X), expected.predict(Z), 1e-6)
    assert np.array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]], ids=["binary", "three classes"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_classifier_matches_logistic_regression(data, edges, l1_ratio):
    X, labels = data[0], np.array(["low", "mid", "top"])[np.digitize(data[1], edges)]
    model = sf.DWRClassifier(alpha=0.02, l1_ratio=l1_ratio).fit(X, labels)
    Z = standardised(X, model.weights_)
    expected = LogisticRegression(
        C=1 / (0.02 * len(X)), l1_ratio=l1_ratio, solver="saga", tol=1e-9, max_iter=10_000
    ).fit(Z, labels, model.weights_)
    assert_close(model.predict_proba(X), expected.predict_proba(Z), 1e-3)
    assert np.array_equal(model.classes_, expected.classes_)


def test_duplicated_constant_and_offset_columns(dtype):
    X = correlated(500, 2, dtype).round(1)
    X = np.column_stack([X[:, 0], X[:, 0], np.full(500, 7), 1e6 + np.sign(X[:, 1])]).astype(dtype)
    y = 2 * X[:, 0].astype(float) + 3 * (X[:, 3] - 1e6)
    model = sf.DWRRegressor().fit(X, y)
    assert_close(model.coef_, np.array([1, 1, 0, 3]), 1e-8)
    assert_close(model.predict(X), y, 1e-8)
    assert sf.DWRClassifier().fit(X, y > 0).score(X, y > 0) > 0.97


def test_constant_target_and_constant_columns():
    assert sf.DWRRegressor().fit(correlated(9, 2), np.full(9, 0.3)).predict([[5, 5]]) == [0.3]
    assert sf.DWRRegressor(alpha=1, l1_ratio=1).fit(np.ones((3, 2)), [1, 2, 3]).intercept_ == 2


def test_names_reach_the_coefficients_and_the_weigher():
    frame = pd.DataFrame({"a": range(30), "b": list("xyz") * 10})
    model = sf.DWRRegressor().fit(frame, frame["a"])
    assert model.coef_names_.tolist() == model.report().names == ["a", "b=x", "b=y", "b=z"]
    assert np.array_equal(model.weigher_.weigh(frame), model.weights_)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (sf.DWRRegressor(), [1, np.nan, 2], "y contains NaN in row 1"),
        (sf.DWRRegressor(), ["a", "b", "c"], "y must be a dense array of real numbers"),
        (sf.DWRRegressor(), [1, 2], "y has 2 rows, but X has 3"),
        (sf.DWRRegressor(alpha=-1), [1, 2, 3], "alpha"),
        (sf.DWRRegressor(l1_ratio=2), [1, 2, 3], "l1_ratio"),
        (sf.DWRClassifier(), [1, 1, 1], "one class"),
        (sf.DWRClassifier(), ["a", None, "b"], "y has a missing .* row 1"),
    ],
)
def test_bad_input(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(correlated(3, 2), y)
