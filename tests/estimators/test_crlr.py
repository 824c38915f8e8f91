import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import stablefit as sf
from reference.decorrelation import ess
from stablefit._solvers.dual import Dual
from stablefit._solvers.rebalance import Rebalancer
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


def nearly_separable(n, p):
    X = np.exp(correlated(n, p))
    y = X @ np.random.default_rng(0).standard_normal(p)
    return X, y > np.median(y)


def fit_and_count_passes(monkeypatch, X, y, **options):
    points, evaluate = [], Dual.evaluate
    with monkeypatch.context() as patch:
        patch.setattr(Dual, "evaluate", lambda dual, x: points.append(x) or evaluate(dual, x))
        return sf.CRLRClassifier(tol=1e-7, **options).fit(X, y), len(points)


@pytest.mark.parametrize(
    ("cut", "options", "at_floor"),
    [
        (None, {}, True),
        (None, {"max_weight": 2.5, "loss_weight": 0.5}, True),
        (8, {"min_ess": 0.9}, True),
        (None, {"min_ess": 0.01}, False),
    ],
    ids=["plain", "capped", "rare flags", "short of the floor"],
)
def test_warm_rounds_end_where_cold_ones_do(monkeypatch, cut, options, at_floor):
    X, y = nearly_separable(1200, 12)
    X = X if cut is None else cut < X
    warm, warm_passes = fit_and_count_passes(monkeypatch, X, y, **options)
    monkeypatch.setattr(Rebalancer, "_resume", lambda *_: None)
    cold, cold_passes = fit_and_count_passes(monkeypatch, X, y, **options)
    assert warm.n_iter_ == cold.n_iter_ > 2
    assert_close(warm.weights_, cold.weights_, 1e-5)
    assert warm_passes < 0.7 * cold_passes if at_floor else warm_passes == cold_passes


def test_it_does_not_depend_on_threads():
    (X, y), results = nearly_separable(4200, 104), set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = sf.CRLRClassifier().fit(X, y)
        results.add((model.weights_.tobytes(), model.coef_.tobytes()))
    assert len(results) == 1
