import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import stablefit as sf
from support import assert_close, uneven_weights


@pytest.mark.filterwarnings(
    "ignore::stablefit.exceptions.InputWarning",
    "ignore::stablefit.exceptions.SelectionWarning",
    "ignore::stablefit.exceptions.RepairWarning",
)
@parametrize_with_checks(
    [
        sf.Decorrelator(),
        sf.Decorrelator(features="linear"),
        sf.Decorrelator(features="rff", n_frequencies=3),
        sf.ConfounderBalancer(),
        sf.GlobalBalancer(),
        sf.SRDO(),
        sf.DVD(),
        sf.StableSelector(),
        sf.ColumnRepair(),
        sf.ContextClassifier(),
        sf.StableRegressor(),
        sf.StableClassifier(),
        sf.StableRegressor(Ridge()),
        sf.StableClassifier(LogisticRegression(solver="newton-cholesky")),
        sf.CRLRClassifier(),
        sf.HRMRegressor(),
        sf.HRMClassifier(),
        sf.baselines.DRO(),
        sf.DWRRegressor(),
        sf.DWRClassifier(),
        sf.Reweighted(Ridge()),
        sf.Reweighted(LogisticRegression(solver="newton-cholesky")),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def data():
    return sf.datasets.make_selection_bias(400, random_state=0)


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (make_pipeline(StandardScaler(), sf.DWRRegressor()), "dwrregressor__min_ess"),
        (sf.Reweighted(Ridge()), "weigher__min_ess"),
        (sf.DWRClassifier(), "min_ess"),
    ],
)
def test_grid_search(data, model, parameter):
    X, y = data
    search = GridSearchCV(model, {parameter: [0.3, 1.0]}, cv=3, error_score="raise")
    search.fit(pd.DataFrame(X).add_prefix("c"), y > 0 if is_classifier(model) else y)
    scores = search.cv_results_["mean_test_score"]
    assert scores.min() > 0.7 and scores[0] != scores[1]


def test_reweighted_multiplies_the_weights(data):
    base = uneven_weights(400)
    model = sf.Reweighted(Ridge(), sf.Decorrelator(min_ess=0.7)).fit(*data, sample_weight=base)
    weights = sf.Decorrelator(min_ess=0.7).fit(data[0], sample_weight=base).weights_
    assert_close(model.estimator_.coef_, Ridge().fit(*data, weights * base).coef_, 1e-12)
    assert model.report().ess == pytest.approx(0.7, abs=1e-3)
    assert not hasattr(model, "predict_proba")


def test_reweighted_reaches_the_end_of_a_pipeline(data):
    X, y = data
    model = sf.Reweighted(make_pipeline(StandardScaler(), Ridge())).fit(X, y)
    expected = Ridge().fit(StandardScaler().fit_transform(X), y, model.weights_)
    assert_close(model.estimator_[-1].coef_, expected.coef_, 1e-12)


def test_reweighted_hands_on_the_frame(data):
    X, y = data
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.Categorical(np.sign(X[:, 2]))})
    model = sf.Reweighted(HistGradientBoostingRegressor(max_iter=3)).fit(frame, y)
    assert model.estimator_.is_categorical_.tolist() == [False, True]


def test_reweighted_refuses_a_learner_without_weights(data):
    with pytest.raises(ValueError, match="KNeighborsRegressor does not"):
        sf.Reweighted(KNeighborsRegressor()).fit(*data)
