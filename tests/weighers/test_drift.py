import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot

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
        ("drop", np.nan, "500 of 500 rows have missing values"),
        ("fill", np.nan, "only missing values .* in 'a'"),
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


@pytest.mark.parametrize("container", [pd.DataFrame, sf.Stream, pl.from_pandas])
@pytest.mark.parametrize("missing", ["fill", "drop"])
@pytest.mark.parametrize("column", ["a", "site"])
def test_a_column_that_is_mostly_empty_fails(container, missing, column):
    def table(seed, share):
        X = rows(2000, seed).assign(site=["p", "q"] * 1000)
        return container(X.assign(**{column: X[column].where(np.arange(2000) >= 2000 * share)}))

    weigher = sf.Decorrelator(missing=missing).fit(table(0, 0.3))
    assert weigher.drift(table(1, 0.32)).problems == []
    with pytest.warns(sf.exceptions.DriftWarning, match="the data is broken"):
        failures = weigher.drift(table(1, 0.95)).failures
    assert f"in {column!r}: up to 95%, against 30% in the fitted rows." in failures[0]


def test_a_centred_column_that_is_all_zero_fails():
    with pytest.warns(UserWarning, match="one value, .* in 'c'"):
        assert WEIGHER.drift(rows(300, 1).assign(c=0)).failures


def test_rows_that_only_moved_do_not_fail():
    with pytest.warns(UserWarning, match="differ from the fitted ones, but the weights still work"):
        drift = WEIGHER.drift(rows(3000, 1, shift=1))
    assert drift.failures == [] and drift.differences == drift.problems != []


@pytest.mark.parametrize(
    "options",
    [{"max_shift": -1}, {"min_ess_ratio": 2}, {"max_missing": None}, {"max_correlation": np.nan}],
)
def test_a_bad_threshold_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be a number"):
        WEIGHER.drift(rows(50, 1), **options)


def with_sites(n, seed):
    X = rows(n, seed)
    return X.assign(site=np.array(["p", "q", "r"])[np.digitize(X["a"] + X["c"], [-0.7, 0.7])])


@pytest.mark.filterwarnings("ignore::stablefit.exceptions.BalanceWarning")
@pytest.mark.parametrize("container", [pd.DataFrame, sf.Stream])
@pytest.mark.parametrize("kind", [sf.Decorrelator, sf.SRDO, sf.ConfounderBalancer])
def test_rows_of_an_unseen_level_get_a_weight_of_one(kind, container):
    old, new, is_new = with_sites(1000, 0), with_sites(1000, 1), np.arange(1000) % 10 == 0
    weigher = kind().fit(old, treated(old, 0))
    expected = np.where(is_new, 1, weigher.weigh(new, treated(new, 1)))
    new = new.assign(site=new["site"].mask(is_new, "s"), t=treated(new, 1))
    y = "t" if container is sf.Stream else new["t"]
    with pytest.warns(sf.exceptions.UnseenLevelWarning, match="'site' has 1 level"):
        assert_close(weigher.weigh(container(new), y), expected, 1e-12)
    with pytest.warns(UserWarning, match="'site'"):
        drift = weigher.drift(container(new), y)
    assert drift.failures == [] and "'site': up to 10%, against 0%" in drift.differences[0]


def test_missing_values_that_the_fit_never_met_are_counted_once():
    weigher, new = sf.Decorrelator(missing="fill").fit(with_sites(1000, 0)), with_sites(1000, 1)
    new.loc[:99, "site"], new.loc[100:199, "site"] = None, "s"
    with pytest.warns(UserWarning, match="'site'"):
        drift = weigher.drift(new)
    assert "'site': up to 20%" in drift.differences[0] and (drift.weights[:200] == 1).all()


def test_an_unseen_level_of_a_column_that_is_left_free_changes_no_weight():
    balancer = sf.TargetBalancer().fit(with_sites(1000, 0), target={"a": 0.3})
    new = with_sites(100, 1)
    with pytest.warns(sf.exceptions.UnseenLevelWarning):
        assert_close(balancer.weigh(new.assign(site="s")), balancer.weigh(new), 1e-12)


def test_the_plots_draw_the_new_rows():
    X = rows(3000, 1, link=0.3)
    drift = WEIGHER.drift(X)
    before, after = (axes.images[0].get_array() for axes in sf.plot.correlations(drift).axes[:2])
    cov = np.cov(X.T, aweights=drift.weights)
    assert before[0, 1] == pytest.approx(X["a"].corr(X["b"]))
    assert after[0, 1] == pytest.approx(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))
    balancer = sf.TargetBalancer().fit(rows(5000, 0), target={"c": 0.3})
    was, now = sf.plot.love(balancer.drift(X)).axes[0].lines[:2]
    misses = np.array([X["c"].mean(), np.average(X["c"], weights=balancer.weigh(X))]) - 0.3
    assert [*was.get_xdata(), *now.get_xdata()] == pytest.approx(abs(misses), rel=0.05)
    pyplot.close("all")


@pytest.mark.parametrize("share_missing", [0.1, 0.5])
@pytest.mark.parametrize(("factor", "fails"), [(1000, True), (0.001, True), (1, False)])
def test_filled_values_do_not_hide_a_change_of_unit(factor, fails, share_missing):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(2000, 3))
    X[rng.random(2000) < share_missing, 0] = np.nan
    weigher, new = sf.Decorrelator(missing="fill").fit(X[:1000]), X[1000:] * [factor, 1, 1]
    if fails:
        with pytest.warns(sf.exceptions.DriftWarning, match="Nearly all rows .* 'x0'"):
            assert weigher.drift(new).failures
    else:
        assert weigher.drift(new).problems == []
