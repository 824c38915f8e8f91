import json

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from stablefit._cli import main
from support import assert_close, uneven_weights

pytestmark = pytest.mark.filterwarnings("error")


def rows(n, seed, link=0.5, shift=0.0):
    X = np.random.default_rng(seed).standard_normal((n, 3))
    X[:, 1] += link * X[:, 0]
    return pd.DataFrame(X + np.array([0, 0, shift]), columns=list("abc"))


def treated(X, seed, slope=1.0):
    return (slope * X["a"] + 2 * np.random.default_rng([seed, 1]).standard_normal(len(X)) > 0) * 1


WEIGHER = sf.Decorrelator().fit(rows(5000, 0))


def test_the_figures_are_those_of_plain_numpy():
    X, base = rows(3000, 1, shift=0.2), uneven_weights(3000)
    drift, w = WEIGHER.drift(X, sample_weight=base), WEIGHER.weigh(X)
    assert np.array_equal(drift.weights, w)
    assert drift.mean_weight == pytest.approx(np.average(w, weights=base))
    assert drift.ess == pytest.approx(drift.mean_weight**2 / np.average(w**2, weights=base))
    fitted = rows(5000, 0)
    shifts = (np.average(X, axis=0, weights=base) - fitted.mean()) / fitted.std(ddof=0)
    assert drift.shifts == pytest.approx(shifts.to_dict())
    for size, mass in zip(drift.correlation, (base, base * w), strict=True):
        cov = np.cov(X.T, aweights=mass)
        correlation = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
        assert size == pytest.approx(np.abs(correlation[np.triu_indices(3, 1)]).mean())


@pytest.mark.parametrize("n", [1, 10, 40, 300, 5000])
def test_rows_like_the_fitted_ones_raise_no_alarm(n):
    assert [WEIGHER.drift(rows(n, seed)).problems for seed in range(1, 31)] == [[]] * 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"link": -0.5}, "leave 'a' and 'b' correlated at -0"),
        ({"link": 0.0}, "leave 'a' and 'b' correlated at -0"),
        ({"link": 1.5}, "leave 'a' and 'b' correlated at 0"),
        ({"shift": 1.0}, "moved in 'c', by up to"),
    ],
)
def test_rows_that_changed_are_named(change, message):
    with pytest.warns(UserWarning, match=message):
        WEIGHER.drift(rows(3000, 1, **change))


@pytest.mark.parametrize(
    ("missing", "value", "message"),
    [
        ("drop", np.nan, "500 of 500 rows have gaps"),
        ("fill", np.nan, "only gaps .* in 'a'"),
        ("error", 0.0, "mean weight is"),
    ],
)
def test_a_column_that_died(missing, value, message):
    weigher = sf.Decorrelator(missing=missing).fit(rows(5000, 0, link=2))
    with pytest.warns(UserWarning, match=message):
        weigher.drift(rows(500, 1, link=2).assign(a=value))


def test_a_rare_level_may_be_absent():
    weigher = sf.Decorrelator().fit(rows(5000, 0).assign(site=["rare"] * 20 + ["usual"] * 4980))
    assert weigher.drift(rows(200, 1).assign(site="usual")).problems == []


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_a_balancer(estimand):
    X, new = rows(5000, 0), rows(5000, 1)
    balancer = sf.ConfounderBalancer(estimand=estimand).fit(X, treated(X, 0))
    assert balancer.drift(X, treated(X, 0)).ess == pytest.approx(balancer.ess_)
    assert list(balancer.drift(new, treated(new, 1)).shifts) == list("abc")
    with pytest.warns(UserWarning, match="leave 'treatment' and 'a' correlated"):
        balancer.drift(new, treated(new, 1, slope=-1))
    with pytest.warns(UserWarning, match="one value, .* in 'treatment'"):
        balancer.drift(new, np.ones(5000, int))


def test_a_target_and_the_sample_size():
    balancer = sf.TargetBalancer().fit(rows(5000, 0), target={"c": 0.3})
    assert balancer.drift(rows(5000, 1, link=-1)).correlation is None
    with pytest.warns(UserWarning, match="miss the target in 'c'"):
        balancer.drift(rows(5000, 1, shift=0.3))
    with pytest.warns(UserWarning, match="effective sample size fell"):
        balancer.drift(rows(5000, 1, shift=-3.5))


def test_the_command_prints_json_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows(3000, 0).assign(w=2).to_csv("old.csv", index=False)
    new = rows(3000, 1, link=-0.5).assign(w=uneven_weights(3000))
    new.loc[0, "a"] = None
    new.to_csv("new.csv", index=False)
    shared = "--sample-weight w --missing drop -o o.npy"
    with pytest.warns(UserWarning, match="'a' and 'b'"):
        assert main(f"reweight old.csv --save w.sf --json {shared}".split()) == 0
        fit = json.loads(capsys.readouterr().out)
        weigher = sf.load("w.sf").set_params(missing="drop")
        drift = weigher.drift(new, sample_weight=new["w"])
        assert main(f"apply w.sf new.csv --json -q {shared}".split()) == 0
    shown = capsys.readouterr()
    applied = json.loads(shown.out)
    assert (fit["n_rows"], fit["ess"], fit["output"]) == (3000, weigher.ess_, "o.npy")
    assert applied["ess"] == pytest.approx(drift.ess) and applied["problems"] == drift.problems
    assert "warning: The weights leave 'a' and 'b'" in shown.err
    assert_close(np.load("o.npy"), drift.weights * new["w"].to_numpy(), 1e-12)
