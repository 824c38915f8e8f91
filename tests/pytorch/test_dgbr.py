import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import parametrize_with_checks

import stablefit as sf
from reference.decorrelation import ess
from stablefit.torch._dgbr import imbalance_gradient
from support import assert_close, correlated, finite_differences, uneven_weights, worst_error


def test_weights_help_under_selection_bias():
    X, y = sf.datasets.make_selection_bias(random_state=0)
    ours, plain = (sf.torch.DGBR(min_ess=floor).fit(X, y > 0) for floor in (0.5, 1))
    assert worst_error(ours, signs=True) < 0.97 * worst_error(plain, signs=True)
    assert np.all(plain.weights_ == 1) and 0.5 <= ess(ours.weights_) < 0.6


def test_limits_hold_with_awkward_columns():
    X = np.column_stack([correlated(500, 3)[:, [0, 0, 1, 2]], np.arange(500) < 2, np.ones(500)])
    with torch.no_grad():
        model = sf.torch.DGBR(max_iter=40, max_weight=1.5).fit(X, np.arange(500) % 3)
    assert 0.05 <= model.weights_.min() < model.weights_.max() <= 1.5
    assert model.weights_.mean() == pytest.approx(1) and model.weights_[:2].mean() > 0.25


def test_the_gradient_matches_finite_differences():
    code, treated, mass = correlated(30, 3), np.arange(30) % 3 == 0, uneven_weights(30)

    def loss(at):
        one, zero = (np.average(code[side], 0, at[side]) for side in (treated, ~treated))
        return np.square(one - zero).sum() / 2

    gradient = imbalance_gradient(*map(torch.from_numpy, (treated * 1.0, code, mass)))
    assert_close(gradient.numpy(), finite_differences(loss, mass), 1e-7)


@parametrize_with_checks([sf.torch.DGBR(max_iter=20, n_hidden=8, n_code=4, lr=0.1)])
def test_estimator_checks(estimator, check):
    check(estimator)
