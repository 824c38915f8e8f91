import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from reference.decorrelation import correlation, ess
from support import assert_close, correlated


@pytest.fixture
def study():
    """Covariates, a noisy score of them that decides the treatment, and the untreated outcome."""
    X, rng = correlated(4000, 3), np.random.default_rng(1)
    return X, 0.4 * X[:, 0] + rng.standard_normal(4000), X @ [2, 1, 0] + rng.normal(0, 0.1, 4000)


def test_binary_treatment(study):
    X, score, baseline = study
    treated = score > 0.3
    outcome = baseline + 1.5 * treated
    balancer = sf.ConfounderBalancer().fit(X, treated)
    for group in (treated, ~treated):
        assert np.abs(np.average(X[group], 0, balancer.weights_[group]) - X.mean(0)).max() < 1e-3
    assert outcome[treated].mean() - outcome[~treated].mean() > 3
    assert balancer.effect(outcome) == pytest.approx(1.5, abs=0.02)
    assert correlation(X, balancer.weights_)[0, 1] > 0.2
    assert np.array_equal(balancer.weigh(X, treated), balancer.weights_)


def test_several_treatments(study):
    X, score, baseline = study
    arm = np.digitize(score, [-0.5, 0.5])
    balancer = sf.ConfounderBalancer().fit(
        pd.DataFrame(X).add_prefix("c"), np.array(list("abc"))[arm]
    )
    assert balancer.effect(baseline + arm**2) == pytest.approx({"b": 1, "c": 4}, abs=0.02)
    assert balancer.report().names == [
        "treatment=a",
        "treatment=b",
        "treatment=c",
        "c0",
        "c1",
        "c2",
    ]


def test_continuous_treatment(study):
    X, dose, baseline = study
    balancer = sf.ConfounderBalancer().fit(X, dose)
    assert balancer.classes_ is None
    assert balancer.effect(baseline - 2 * dose) == pytest.approx(-2, abs=0.02)
    assert sf.ConfounderBalancer(treatment="continuous").fit(X, dose.round()).classes_ is None


def test_fourier_features_balance_a_nonlinear_confounder(study):
    X, _, _ = study
    treated = np.random.default_rng(2).random(4000) < 0.3 + 0.4 * (np.abs(X[:, 0]) > 1)
    options = [{"features": "rff", "random_state": 0, "min_ess": 0.6}, {}]
    curved, flat = (
        sf.ConfounderBalancer(**o).fit(X, treated).effect(np.abs(X[:, 0])) for o in options
    )
    assert abs(curved) < 0.05 and flat > 0.4


@pytest.mark.filterwarnings("ignore::stablefit.exceptions.BalanceWarning")
def test_sample_weight_and_limits(study):
    X, treated = study[0][:300], study[1][:300] > 1
    counts = np.random.default_rng(0).integers(3, size=300)
    balancer = sf.ConfounderBalancer(max_weight=1.5, min_ess=0.97)
    w, effect = balancer.fit(X, treated, counts).weights_, balancer.effect(X[:, 0])
    assert w.max() <= 1.5 and ess(w, counts) >= 0.97
    balancer.fit(X.repeat(counts, axis=0), treated.repeat(counts))
    assert_close(w.repeat(counts), balancer.weights_, 1e-8)
    assert balancer.effect(X[:, 0].repeat(counts)) == pytest.approx(effect)


def test_bad_input(study):
    X, treated = study[0], study[1] > 0
    for y, message in [
        (None, "requires y"),
        (np.ones(4000), "one class"),
        ([0, 1], "y has 2 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            sf.ConfounderBalancer().fit(X, y)
    balancer = sf.ConfounderBalancer().fit(X, treated)
    with pytest.raises(ValueError, match="row 0 that fit did not see: 7"):
        balancer.weigh(X[:1], [7])
    with pytest.raises(ValueError, match="outcome contains NaN"):
        balancer.effect(np.full(4000, np.nan))


def test_an_effect_without_balance_warns(study):
    X = study[0]
    with pytest.warns(UserWarning, match="'treatment' and 'x0' correlated"):
        sf.ConfounderBalancer().fit(X, X[:, 0] > 0).effect(X[:, 0])
