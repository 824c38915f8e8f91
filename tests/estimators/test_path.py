import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stablefit as sf
from support import assert_close, correlated

X, y = sf.datasets.make_selection_bias(1000, random_state=0)
HELD_OUT = sf.datasets.make_selection_bias_environments(500, rates=[-2, 2], random_state=0)


@pytest.mark.parametrize("rows", [X, correlated(60, 30)], ids=["tall", "wide"])
def test_warm_starts_give_the_same_weights_in_fewer_passes(rows):
    path = sf.ess_path(sf.Decorrelator(tol=1e-6), rows)
    cold = [sf.Decorrelator(tol=1e-6, min_ess=floor).fit(rows) for floor in path.min_ess]
    for warm, alone in zip(path.estimators, cold, strict=True):
        assert_close(warm.weights_, alone.weights_, 1e-3)
    assert sum(w.n_iter_ for w in path.estimators) < 0.9 * sum(w.n_iter_ for w in cold)


def test_new_random_features_start_cold():
    path = sf.ess_path(sf.Decorrelator(features="rff", n_frequencies=2), X, min_ess=[0.9, 0.7])
    assert [w.ess_ for w in path.estimators] == pytest.approx([1, 0.9, 0.7], abs=0.01)


@pytest.mark.parametrize("model", [sf.DWRRegressor(), sf.Reweighted(Ridge())])
def test_the_best_floor_is_uniform_unless_weights_help(model):
    path = sf.ess_path(model, X, y, min_ess=[0.5, 0.8])
    assert path.min_ess.tolist() == [1, 0.8, 0.5] and path.coef.shape == (3, 10)
    assert path.best(*HELD_OUT).weigher_.ess_ < 0.9
    assert path.best(*sf.datasets.make_selection_bias(random_state=5)) is path.estimators[0]


def test_a_search_scores_only_the_environments_that_it_holds_out():
    rows, target = np.vstack([X, HELD_OUT[0]]), np.concatenate([y, HELD_OUT[1]])
    environments = np.concatenate([np.full(1000, 1.7), HELD_OUT[2]])
    model, split = sf.DWRRegressor(), PredefinedSplit(np.where(environments == 1.7, -1, 0))
    scorer = sf.metrics.worst_environment_scorer()
    search = GridSearchCV(model, sf.ess_grid(model, [0.5]), cv=split, scoring=scorer, refit=False)
    with config_context(enable_metadata_routing=True):
        search.fit(rows, target, environments=environments)
    expected = sf.ess_path(model, X, y, min_ess=[0.5]).errors(*HELD_OUT)
    assert_close(-search.cv_results_["mean_test_score"], expected, 1e-9)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        scorer(model.fit(X, y), X, y)


@pytest.mark.filterwarnings("error")
def test_a_search_hands_environments_to_dvd_and_scores_labels():
    model = sf.Reweighted(LogisticRegression(), sf.DVD())
    scorer = sf.metrics.worst_environment_scorer()
    search = GridSearchCV(model, sf.ess_grid(model, [0.5]), cv=2, scoring=scorer)
    with config_context(enable_metadata_routing=True):
        search.fit(X, np.where(y > 0, "hi", "lo"), environments=np.arange(1000) % 3)
    assert -0.3 < search.best_score_ < 0


def test_the_grid_finds_a_nested_floor():
    pipeline = make_pipeline(StandardScaler(), sf.Reweighted(Ridge()))
    assert sf.ess_grid(pipeline, [0.5]) == {"reweighted__weigher__min_ess": [1, 0.5]}
    with pytest.raises(ValueError, match="one min_ess option; it has 0"):
        sf.ess_grid(Ridge())
