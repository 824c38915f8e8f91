import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss, roc_auc_score

import stablefit as sf
from stablefit.metrics import environment_errors, non_iid_index


def test_errors_and_their_summaries():
    result = environment_errors([0, 0, 0, 0], [1, 3, 7, -3], ["b", "a", "b", "a"])
    assert result.errors == {"a": 3, "b": 5}
    assert (result.mean, result.std, result.worst) == pytest.approx((4, 2**0.5, 5))


@pytest.mark.parametrize(
    ("metric", "expected"), [("mse", 2), ("mae", 1), ("error_rate", 0.5), (lambda a, b: max(b), 3)]
)
def test_metrics(metric, expected):
    result = environment_errors([1, 1], [1, 3], [7, 7], metric=metric)
    assert (result.errors, result.std) == ({7: expected}, 0)


def test_non_iid_index():
    train, test = [[0, 5], [0, 5], [1, 1], [9, 9]], [[2, 5], [2, 5], [1, 1]]
    assert non_iid_index(train, list("aabc"), test, list("aab")) == {"a": 2, "b": 0}
    with pytest.raises(ValueError, match="no class in common"):
        non_iid_index(train, list("aabc"), test, list("xxy"))


def test_bins_are_labels():
    result = environment_errors([0, 0], [2, 1], pd.cut([15, 5], [0, 10, 20]))
    assert result.errors == {pd.Interval(0, 10): 1, pd.Interval(10, 20): 2}


def test_a_metric_that_fails_is_not_passed_on():
    with pytest.raises(ValueError, match="not finite in environment 'a'"):
        environment_errors([1], [1], ["a"], metric=lambda a, b: np.nan)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1], [0, 0]), "y_pred has shape"),
        (([1, 2], [1, np.nan], [0, 0]), "y_pred contains NaN in row 1"),
        (([1, 2], [1, 2], [0, np.nan]), "environments contains NaN in row 1"),
        (([], [], []), "environments must hold one label"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        environment_errors(*arguments)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_metrics_of_probabilities(n_classes):
    rng = np.random.default_rng(0)
    X, where = rng.standard_normal((300, n_classes)), np.arange(300) % 2
    y = np.array(["u", "v", "w"])[(X + rng.standard_normal(X.shape)).argmax(axis=1)]
    model = LogisticRegression().fit(X, y)
    p = model.predict_proba(X)
    short = p[:, 1] if n_classes == 2 else p
    losses = [log_loss(y[where == k], p[where == k]) for k in (0, 1)]
    areas = [roc_auc_score(y[where == k], short[where == k], multi_class="ovr") for k in (0, 1)]
    for output in (p, short):
        found = sf.metrics.environment_errors(y, output, where, metric="log_loss")
        assert list(found.errors.values()) == pytest.approx(losses)

    def own(y_true, y_prob):
        return log_loss(y_true, y_prob)

    scorer = sf.metrics.worst_environment_scorer
    unnamed = scorer(lambda a, b: log_loss(a, b), response_method="predict_proba")
    for one in (scorer("log_loss"), scorer(log_loss), scorer(own), unnamed):
        assert one(model, X, y, where) == pytest.approx(-max(losses))
    assert scorer("roc_auc")(model, X, y, where) == pytest.approx(min(areas) - 1)
    # An environment, or all the held-out rows, may lack a class.
    seen = y == "v"
    assert scorer("log_loss")(model, X[seen], y[seen], where[seen]) < 0
    with pytest.raises(ValueError, match="environment False, which has only one class"):
        scorer("roc_auc")(model, X, y, y != "u")
    with pytest.raises(ValueError, match="needs probabilities"):
        sf.metrics.environment_errors(y, 3 * p, where, metric="log_loss")
    with pytest.raises(ValueError, match="needs predict_proba"):
        scorer("log_loss")(RidgeClassifier().fit(X, y), X, y, where)
