import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from stablefit._backend import _native
from stablefit._data.rows import Rows
from stablefit._solvers import binary_logistic
from stablefit._solvers.linear import logistic
from support import assert_close, correlated, finite_differences, uneven_weights

X = np.exp(correlated(600, 8))
SCORES = X @ np.linspace(-1, 1, 8)
SEPARABLE = (np.median(SCORES) < SCORES).astype(int)
NOISY = SEPARABLE ^ (np.arange(600) % 7 == 0)
ONE_POSITIVE = (SCORES.max() == SCORES).astype(int)
WEIGHTS = uneven_weights(600) * (np.arange(600) % 11 > 0)


def fit(X, y, alpha=1e-4, start=None):
    return logistic(Rows(X, WEIGHTS), y, ["x"] * X.shape[1], alpha, 0.0, start)


@pytest.mark.parametrize("alpha", [1e-8, 1e-4, 10])
@pytest.mark.parametrize("y", [SEPARABLE, NOISY, ONE_POSITIVE], ids=["separable", "noisy", "rare"])
@pytest.mark.parametrize("start", [0, -3], ids=["from zero", "from far off"])
def test_newton_ends_where_the_loss_is_flat(y, alpha, start):
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    z, weights = np.column_stack([z, z[:, 0], np.zeros(600)]), WEIGHTS / WEIGHTS.mean()

    def loss(at):
        scores = at[0] + z @ at[1:]
        losses = np.logaddexp(0, np.where(y, -scores, scores))
        return np.mean(weights * losses) + alpha * at[1:] @ at[1:] / 2

    found = binary_logistic.by_newton(z, y, weights, alpha, np.full(11, float(start)))
    assert np.abs(finite_differences(loss, found)).max() < 1e-9


def test_scikit_learn_takes_over_if_newton_fails(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(LogisticRegression, "fit")
        by_newton = fit(X + 100, SEPARABLE)
    monkeypatch.setattr(binary_logistic, "_MAX_TRIALS", 2)
    for ours, theirs in zip(by_newton, fit(X + 100, SEPARABLE), strict=True):
        assert_close(ours, theirs, 1e-4)


def test_a_start_saves_steps_and_changes_nothing(monkeypatch):
    table, passes, moments = np.column_stack([X + 100, np.ones(600)]), [], _native.weighted_moments
    cold = fit(table, SEPARABLE)
    monkeypatch.setattr(_native, "weighted_moments", lambda *a: passes.append(a) or moments(*a))
    warm = fit(table, SEPARABLE, start=cold)
    assert len(passes) == 2  # one to standardise, and one Hessian
    assert_close(warm[0], cold[0], 1e-8)
