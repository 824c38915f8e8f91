from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import stablefit as sf
from planted import wages
from stablefit._bench.training import hrm_fit
from stablefit.datasets import make_anticausal, make_mixed_selection_bias
from support import assert_close, correlated

BETA = [0.5, -1, 1.5, -0.5, 1]


def worst(model, test, columns=slice(None), metric="rmse"):
    X, y, environments = test
    return sf.metrics.environment_errors(
        y, model.predict(X[:, columns]), environments, metric=metric
    ).worst


@pytest.fixture(scope="module")
def data():
    return make_anticausal(random_state=3)


@pytest.mark.parametrize("given", [False, True], ids=["latent", "given"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("generate", "n_causes", "n_biased"),
    [
        (make_mixed_selection_bias, 5, 1),
        (make_anticausal, 9, 1),
        (partial(make_anticausal, 1200, 5, 5), 5, 5),
    ],
    ids=["selection", "9+1", "5+5"],
)
def test_it_matches_the_oracle(generate, n_causes, n_biased, seed, given):
    (X, y, environments), test = generate(n_test=500, random_state=seed)
    model = sf.HRMRegressor().fit(X, y, environments if given else None)
    assert model.support_[:n_causes].all() and not model.support_[-n_biased:].any()
    assert not model.coef_[-n_biased:].any()
    oracle = LinearRegression().fit(X[:, :n_causes], y)
    assert worst(model, test) <= 1.05 * worst(oracle, test, slice(n_causes))


def test_an_effect_that_also_follows_a_cause(data):
    X, y, _ = data[0]
    X = np.column_stack([X[:, :9], X[:, 9] + 2 * X[:, 0]])
    assert sf.HRMRegressor().fit(X, y).support_.tolist() == [True] * 9 + [False]


@pytest.mark.parametrize("count", [2, 3])
def test_latent_environments_are_recovered(count):
    rng = np.random.default_rng(0)
    truth = np.repeat(range(count), [1500, 500, 300][:count])
    causes = rng.standard_normal((len(truth), 3))
    y = causes.sum(axis=1) + 0.3 * rng.standard_normal(len(truth))
    effects = y[:, None] + np.array([0.2, 1, 4])[truth, None] * rng.standard_normal((len(y), 6))
    model = sf.HRMRegressor(n_environments=count).fit(np.hstack([causes, effects]), y)
    assert adjusted_rand_score(truth, model.environments_) > 0.9
    assert np.mean(model.environments_ == truth) > 0.9
    assert model.support_.tolist() == [True] * 3 + [False] * 6


def test_one_round_is_not_enough_for_selection_bias():
    samples = [make_mixed_selection_bias(n_test=1, random_state=seed)[0][:2] for seed in range(4)]
    assert any(sf.HRMRegressor(feedback=False).fit(*sample).support_[-1] for sample in samples)


@pytest.mark.parametrize("kind", ["linear", "cubic", "heavy", "heteroscedastic", "noise"])
def test_iid_data_loses_no_cause(kind):
    rng = np.random.default_rng(0)
    draw = partial(rng.standard_t, 3) if kind == "heavy" else rng.standard_normal
    X, noise = draw((2000, 5)), 0.5 * draw(2000)
    y = X @ BETA * (kind != "noise") + (kind == "cubic") * X[:, 0] ** 3
    y += noise * np.exp(0.7 * X[:, 0] * (kind == "heteroscedastic"))
    model = sf.HRMRegressor().fit(X, y)
    assert_close(model.coef_, LinearRegression().fit(X, y).coef_, 1e-9)
    assert "no heterogeneity was found" in str(model.report())
    assert not model.environments_.any()
    assert sf.HRMClassifier().fit(X, y > 0).support_.all()


def test_weak_skewed_causes_are_kept():
    rng = np.random.default_rng(1)
    X = rng.exponential(size=(2000, 5))
    assert (
        sf.HRMRegressor().fit(X, X @ [1, 1, 1, 0.1, 0.1] + rng.standard_normal(2000)).support_.all()
    )


def test_one_wrong_target_does_not_hide_the_environments(data):
    X, y, _ = data[0]
    assert sf.HRMRegressor().fit(X, np.r_[100, y[1:]]).support_.tolist() == [True] * 9 + [False]


def test_rescaling_changes_no_prediction(data):
    X, y, _ = data[0]
    moved = X * np.logspace(-6, 6, 10) * (-1) ** np.arange(10) + np.logspace(-5, 7, 10)
    expected = sf.HRMRegressor().fit(X, y).predict(X)
    assert_close(sf.HRMRegressor().fit(moved, y).predict(moved), expected, 1e-9)


def test_sample_weight_counts_rows(data):
    X, y, _ = data[0]
    counts = np.random.default_rng(0).integers(3, size=len(y))
    weighted = sf.HRMRegressor().fit(X, y, sample_weight=counts)
    repeated = sf.HRMRegressor().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_close(weighted.coef_, repeated.coef_, 1e-9)
    evidence = [model.report().columns["x9"].evidence for model in (weighted, repeated)]
    assert evidence[0] == pytest.approx(evidence[1])
    assert not sf.HRMRegressor().fit(X, y, sample_weight=np.full(len(y), 1e-4)).support_[9]


def test_classifier_gains_in_the_worst_environment():
    gains = []
    for seed in range(5):
        (X, y, _), test = make_anticausal(task="classification", random_state=seed)
        errors = [
            worst(m.fit(X, y), test, metric="error_rate")
            for m in (LogisticRegression(), sf.HRMClassifier())
        ]
        gains.append(errors[0] - errors[1])
    assert np.mean(gains) > 0.1


def test_three_classes():
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((3000, 3))
    y = (causes + 0.5 * rng.standard_normal((3000, 3))).argmax(axis=1)
    effect = y + np.repeat([0.15, 1.2], [2400, 600]) * rng.standard_normal(3000)
    model = sf.HRMClassifier().fit(np.column_stack([causes, effect]), np.array(list("abc"))[y])
    assert model.support_.tolist() == [True, True, True, False]
    assert model.coef_.shape == (3, 4) and not model.coef_[:, 3].any()


def test_frames_the_report_and_selection(data):
    X, y, environments = data[0]
    frame = pd.DataFrame(X).add_prefix("c").rename(columns={"c9": "<echo>"})
    model = sf.HRMRegressor().fit(frame.assign(site=["a", "b", "c"] * 400), y)
    assert model.get_feature_names_out().tolist() == [*frame.columns[:9], "site"]
    report, without = model.report(), LinearRegression().fit(X[:, :9], y)
    errors = [
        1 - m.score(Z, y) for m, Z in [(without, X[:, :9]), (LinearRegression().fit(X, y), X)]
    ]
    verdict = report.columns["<echo>"]
    assert not verdict.kept and verdict.evidence > 100 and verdict.instability_left < 0.05
    assert verdict.cost == pytest.approx(errors[0] / errors[1] - 1, rel=0.02)
    assert report.columns["site"].evidence is None
    assert sum(report.environment_sizes.values()) == 1200
    assert "DROPPED" in str(report) and "&lt;echo&gt;" in report._repr_html_()
    given = sf.HRMRegressor().fit(frame, y, environments)
    assert given.report().environment_sizes == {1: 1000, 2: 100, 3: 100}
    pipeline = make_pipeline(sf.HRMRegressor(), LinearRegression()).fit(frame, y)
    assert_close(pipeline[-1].coef_, without.coef_, 1e-9)


def test_the_numpy_peer_takes_the_same_steps():
    ours, peer = (hrm_fit(np.empty((1500, 6)), None, ours=flag)()[0] for flag in (True, False))
    assert ours[-1] == 0
    assert_close(ours, peer, 1e-12)


class TestAwkwardInput:
    def test_constant_target(self):
        model = sf.HRMRegressor().fit(correlated(200, 3), np.full(200, 2.5))
        assert model.predict(np.ones((1, 3))) == [2.5] and "no search" in str(model.report())

    @pytest.mark.parametrize("n", [1, 2, 9, 20])
    def test_few_rows(self, n):
        X = correlated(n, 3)
        assert np.allclose(sf.HRMRegressor().fit(X, X[:, 0]).predict(X), X[:, 0])

    def test_collinear_constant_and_binary_columns(self, data):
        X, y, _ = data[0]
        extra = np.column_stack([X[:, 0], X[:, 9], np.ones(1200), X[:, 1] > 2.5])
        support = sf.HRMRegressor().fit(np.hstack([X, extra]), y).support_
        assert np.flatnonzero(~support).tolist() == [9, 11]

    def test_more_environments_than_the_data_holds(self, data):
        X, y, _ = (array[::10] for array in data[0])
        model = sf.HRMRegressor(n_environments=20).fit(X, y)
        assert model.score(X, y) > 0.95

    def test_an_environment_of_one_row(self, data):
        X, y, environments = data[0]
        model = sf.HRMRegressor().fit(X, y, np.r_[99, environments[1:]])
        assert model.support_.tolist() == [True] * 9 + [False]

    @pytest.mark.parametrize(
        ("environments", "message"),
        [
            ([1, 2], "environments has 2 rows"),
            ([1] * 9, "from 2 to 256"),
            ([1, np.nan] + [2] * 7, "NaN"),
        ],
    )
    def test_bad_environments(self, environments, message):
        with pytest.raises(ValueError, match=message):
            sf.HRMRegressor().fit(correlated(9, 2), range(9), environments)

    def test_one_class_and_bad_options(self):
        with pytest.raises(ValueError, match="one class"):
            sf.HRMClassifier().fit(correlated(9, 2), [1] * 9)
        with pytest.raises(ValueError, match="n_environments"):
            sf.HRMRegressor(n_environments=1).fit(correlated(9, 2), range(9))
        with pytest.raises(ValueError, match="limit is 256"):
            sf.HRMRegressor().fit(correlated(9, 257), range(9))


@pytest.mark.parametrize("seed", range(4))
def test_skewed_and_curved_causes_are_kept(seed):
    assert sf.HRMRegressor().fit(*wages(seed=seed)).support_.all()


@pytest.mark.parametrize("r", [1.7, 2.5])
def test_one_biased_environment_loses_no_cause(r):
    for seed in range(4):
        X, y = sf.datasets.make_selection_bias(r=r, random_state=seed)
        assert sf.HRMRegressor().fit(X, y).support_[:5].all()
        assert sf.HRMClassifier().fit(X, y > 0).support_[:5].all()
