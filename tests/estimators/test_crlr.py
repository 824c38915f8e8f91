import numpy as np
import pytest

import stablefit as sf
from reference.decorrelation import ess
from support import assert_close, correlated, worst_error


def test_it_beats_logistic_regression_under_selection_bias():
    X, y = sf.datasets.make_selection_bias(random_state=0)
    ours, plain = sf.CRLRClassifier().fit(X, y > 0), sf.DWRClassifier(min_ess=1).fit(X, y > 0)
    assert worst_error(ours, signs=True) < 0.95 * worst_error(plain, signs=True)
    assert (
        ours.converged_
        and ours.n_iter_ > 2
        and ours.report().ess == pytest.approx(ess(ours.weights_))
    )


def test_the_loss_moves_weight_to_the_rows_that_fit():
    X, y = sf.datasets.make_selection_bias(500, random_state=0)
    none, some = (sf.CRLRClassifier(loss_weight=value).fit(X, y > 0) for value in (0, 0.5))
    assert_close(none.weights_, sf.GlobalBalancer().fit(X).weights_, 1e-2)
    wrong = none.predict(X) != (y > 0)
    assert some.weights_[wrong].mean() < 0.8 * none.weights_[wrong].mean()


def test_limits_hold_with_awkward_columns():
    X = np.column_stack([correlated(500, 3)[:, [0, 0, 1, 2]], np.arange(500) < 2, np.ones(500)])
    model = sf.CRLRClassifier(max_weight=1.5, min_ess=0.8).fit(X, np.arange(500) % 3)
    assert model.weights_.max() <= 1.5 and ess(model.weights_) >= 0.8
    assert model.weights_.mean() == pytest.approx(1) and model.report().not_separable == [
        ("x0", "x1")
    ]
