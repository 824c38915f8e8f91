"""Weights reach a Pipeline's last step, whether or not metadata routing is on."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stablefit as sf
from support import uneven_weights

X, Y = sf.datasets.make_selection_bias(400, random_state=0)


@pytest.mark.parametrize("kind", [sf.Reweighted, sf.StableRegressor])
def test_without_requests_routing_changes_nothing(kind):
    def predictions():
        model = kind(estimator=make_pipeline(StandardScaler(), LinearRegression()))
        return model.fit(X, Y, sample_weight=uneven_weights(400)).predict(X)

    with config_context(enable_metadata_routing=True):
        routed = predictions()
    assert np.array_equal(routed, predictions())


def test_the_users_requests_are_followed():
    with config_context(enable_metadata_routing=True):
        steps = StandardScaler(), LinearRegression()
        pipeline = make_pipeline(*(step.set_fit_request(sample_weight=True) for step in steps))
        model = sf.Reweighted(pipeline).fit(X, Y)
    assert model.estimator_[0].mean_ == pytest.approx(np.average(X, 0, model.weights_))
