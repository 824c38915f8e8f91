"""Estimates under a sampling design: their errors, their intervals, and what they warn of."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn.base import clone

import stablefit as sf
from reference import effects
from stablefit.exceptions import EstimateWarning, InputWarning

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 600
rng = np.random.default_rng(0)
X = rng.standard_normal((N, 3))
SCHOOL = rng.integers(60, size=N)
REGION = np.array(["north", "south", "west"])[SCHOOL % 3]
DOSE = 0.3 * X[:, 0] + rng.standard_normal(N)
TREATED, ARMS = (DOSE > 0) * 1, np.digitize(DOSE, [-0.5, 0.5])
OUTCOME = X @ [2, 1, 0] + 2 * TREATED + np.sin(SCHOOL) + SCHOOL % 3 + rng.standard_normal(N)
BASE = rng.uniform(0.5, 2, N)
FRAME = pd.DataFrame(X, columns=list("abc"))
TABLE = FRAME.assign(arm=TREATED, pay=OUTCOME, hours=OUTCOME**2, school=SCHOOL, region=REGION)
DESIGNS = [{}, {"clusters": SCHOOL}, {"strata": REGION}, {"clusters": SCHOOL, "strata": REGION}]


def fitted(kind, rows=FRAME, **options):
    if kind == "mean":
        return sf.TargetBalancer(**options).fit(rows, target={"a": 0.2, "b": -0.1})
    return sf.ConfounderBalancer(**options).fit(rows, TREATED)


@pytest.fixture(params=[1 << 14, 97], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr("stablefit._solvers.study._MOST_BLOCK_ROWS", request.param)


@pytest.mark.parametrize("objective", ["quadratic", "entropy"])
@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: "+".join(design))
def test_a_mean_and_its_error(design, objective, blocks):
    balancer = sf.TargetBalancer(objective=objective).fit(X, None, BASE, target={0: 0.3, 2: 0})
    found, mass = balancer.estimate(OUTCOME, **design), balancer.weights_ * BASE
    influence = effects.influence_on_calibrated_mean(X[:, [0, 2]], OUTCOME, mass, BASE)
    assert found.mean == approx(np.average(OUTCOME, weights=mass))
    assert found.std_error == approx(effects.design_error(influence, **design))
    assert np.mean(found.interval) == approx(found.mean)
    assert 1.959 < np.ptp(found.interval) / 2 / found.std_error < 2.3


@pytest.mark.parametrize("design", DESIGNS[1:], ids=lambda design: "+".join(design))
@pytest.mark.parametrize("kind", ["ate", "att", "three", "slope"])
def test_an_effects_error(kind, design, blocks):
    y = {"three": ARMS, "slope": DOSE}.get(kind, TREATED)
    balancer = sf.ConfounderBalancer(estimand="att" if kind == "att" else "ate").fit(X, y, BASE)
    mass, target = balancer.weights_ * BASE, BASE * (TREATED if kind == "att" else 1)
    if kind == "slope":
        influences = [
            effects.influence_on_slope(X - np.average(X, 0, BASE), OUTCOME, y, mass, BASE)
        ]
    else:
        influences = effects.influences_on_differences(X, OUTCOME, y, mass, target)
    errors = [effects.design_error(influence, **design) for influence in influences]
    found = balancer.estimate(OUTCOME, **design)
    assert found.std_error == approx(dict(enumerate(errors, 1)) if kind == "three" else errors[0])
    assert found.effect == approx(balancer.effect(OUTCOME))


@pytest.mark.parametrize("size", [1, 10], ids=["rows", "clusters"])
def test_a_small_samples_interval_is_the_jackknifes_with_students_t(size, blocks):
    """With rows that are alike within a cluster, leaving one out has a closed form."""
    x, y = X[:20, :2], OUTCOME[:20] + X[20:40, 0] ** 2
    balancer = sf.TargetBalancer().fit(x.repeat(size, axis=0), target={0: 0.1, 1: 0})
    clusters = np.arange(20).repeat(size) if size > 1 else None
    found, shares = balancer.estimate(y.repeat(size), clusters=clusters), balancer.weights_[::size]
    left_out = [effects.fitted_values(x, y, 1.0 * (np.arange(20) != row))[row] for row in range(20)]
    influence = shares / shares.sum() * (y - left_out)
    influence -= influence.mean()
    degrees = min(19, 3 * np.sum(influence**2) ** 2 / np.sum(influence**4) - 2)
    expected = stats.t.ppf(0.975, degrees) * np.sqrt(19 / 20 * np.sum(influence**2))
    assert np.ptp(found.interval) / 2 == approx(expected, rel=1e-6)


def test_many_independent_rows_get_the_normal_interval():
    found = fitted("mean").estimate(OUTCOME, confidence=0.9)
    assert np.ptp(found.interval) == approx(2 * 1.6448536 * found.std_error)


def treated_by_cluster(rng):
    cluster = np.arange(60).repeat(15)
    level, shock = rng.standard_normal((2, 60))
    X = rng.standard_normal((900, 3)) + np.outer(level[cluster], [1, 0.5, 0])
    treated = (rng.random(60) < expit(0.5 * level))[cluster]
    outcome = X.sum(axis=1) + 2 * treated + shock[cluster] + rng.standard_normal(900)
    return sf.ConfounderBalancer().fit(X, treated).estimate(outcome, clusters=cluster)


def thirty_treated(rng):
    X = rng.standard_normal((600, 8))
    treated = np.isin(range(600), np.argsort(0.3 * X[:, 0] + rng.gumbel(size=600))[-30:])
    outcome = X.sum(axis=1) + 2 * treated + rng.standard_normal(600)
    return sf.ConfounderBalancer().fit(X, treated).estimate(outcome)


@pytest.mark.parametrize("study", [treated_by_cluster, thirty_treated])
def test_intervals_cover(study):
    with warnings.catch_warnings(action="ignore"):
        found = [study(np.random.default_rng(seed)).interval for seed in range(150)]
    assert 0.9 < np.mean([low < 2 < high for low, high in found]) < 0.995


@pytest.mark.parametrize("kind", ["mean", "effect"])
def test_several_outcomes_in_every_form(kind, tmp_path):
    balancer, design = fitted(kind), {"clusters": SCHOOL, "strata": REGION}
    single = [balancer.estimate(TABLE[name], **design).interval for name in ("pay", "hours")]
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    TABLE.to_parquet(tmp_path / "rows.parquet")
    outcomes, by_name = TABLE[["pay", "hours"]], {"clusters": "school", "strata": "region"}
    tables = TABLE, pl.from_pandas(TABLE), pa.table(TABLE), *tmp_path.iterdir()
    for found in [
        *(balancer.estimate(form, **design) for form in (outcomes, outcomes.to_dict("list"))),
        *(balancer.estimate(["pay", "hours"], X=table, **by_name) for table in tables),
    ]:
        assert list(found) == ["pay", "hours"]
        assert np.array([each.interval for each in found.values()]) == approx(np.array(single))
    assert [line.split()[0].strip(":") for line in str(found).splitlines()[-2:]] == ["pay", "hours"]
    assert pickle.loads(pickle.dumps(found)) == found
    assert balancer.estimate(outcomes.to_numpy(), **design)[1].interval == approx(single[1])


def test_a_file_may_have_more_clusters_than_a_category_has_levels(tmp_path):
    rows = pd.concat([TABLE] * 20).assign(home=[f"{i // 2:06}" for i in range(20 * N)])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    stream = sf.Stream(tmp_path / "rows.csv", columns=list("abc"), outcome=["pay", "hours"])
    found = fitted("mean", stream).estimate("pay", X=stream, clusters="home")
    expected = fitted("mean", rows[list("abc")]).estimate(rows["pay"], clusters=rows["home"])
    assert found.interval == approx(expected.interval)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_an_outcome_may_have_any_scale(scale):
    balancer = fitted("effect")
    found, expected = (balancer.estimate(OUTCOME * s, clusters=SCHOOL) for s in (scale, 1))
    assert np.divide(found.interval, scale) == approx(expected.interval)
    assert balancer.estimate(np.full(N, scale)).interval == (0, 0)


def test_a_mean_after_saving_and_with_dropped_rows(tmp_path):
    rows, outcome, school = X.copy(), OUTCOME.copy(), SCHOOL.astype(float)
    rows[0, 0] = outcome[0] = school[0] = np.nan
    balancer = sf.TargetBalancer(missing="drop", objective="entropy")
    complete = balancer.fit(X[1:], None, BASE[1:], target={0: 0.2})
    expected = complete.estimate(OUTCOME[1:], clusters=SCHOOL[1:])
    balancer.fit(rows, None, BASE, target={0: 0.2}).save(tmp_path / "w.sf")
    loaded = sf.load(tmp_path / "w.sf")
    assert balancer.estimate(outcome, clusters=school).interval == approx(expected.interval)
    assert loaded.estimate(outcome, X=rows, clusters=school).interval == approx(expected.interval)
    del loaded._base  # as an earlier release saved it
    with pytest.raises(ValueError, match="If the fit had a sample_weight"):
        loaded.estimate(outcome, X=rows)


@pytest.mark.parametrize("kind", ["mean", "effect"])
def test_filled_values_are_told_of_if_their_column_is_matched(kind):
    holes = FRAME.assign(a=FRAME["a"].mask(FRAME.index % 5 == 0))
    with pytest.warns(EstimateWarning, match="filled in 'a', in up to 120 of 600 rows"):
        fitted(kind, holes, missing="fill").estimate(OUTCOME)
    fitted(kind, holes, missing="drop").estimate(OUTCOME)
    fitted("mean", holes.rename(columns={"a": "c", "c": "a"}), missing="fill").estimate(OUTCOME)


def test_too_few_rows_or_clusters_are_told_of():
    one = sf.ConfounderBalancer(estimand="att").fit(X, np.arange(N) == np.abs(X).sum(1).argmin())
    with pytest.warns(EstimateWarning, match="rows of class True count as 1.0"):
        assert np.isfinite(one.estimate(OUTCOME).interval).all()
    with pytest.warns(EstimateWarning, match="clusters of class 1 count as 1.0"):
        fitted("effect").estimate(OUTCOME, clusters=np.where(TREATED, -1, SCHOOL))


def test_a_stratum_with_one_cluster_is_measured_from_the_mean_of_all():
    balancer, strata = fitted("mean"), np.where(SCHOOL == 7, "island", "mainland")
    with pytest.warns(EstimateWarning, match="Only one cluster .* 'island'"):
        found = balancer.estimate(OUTCOME, clusters=SCHOOL, strata=strata)
    influence = effects.influence_on_calibrated_mean(
        X[:, :2], OUTCOME, balancer.weights_, np.ones(N)
    )
    assert found.std_error == approx(effects.design_error(influence, SCHOOL, strata))


def test_clusters_are_nested_in_strata():
    balancer = fitted("mean")
    with pytest.warns(EstimateWarning, match="occur in several strata"):
        found = balancer.estimate(OUTCOME, clusters=SCHOOL // 3, strata=REGION)
    expected = balancer.estimate(OUTCOME, clusters=SCHOOL, strata=REGION)
    assert found.interval == approx(expected.interval)


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        (OUTCOME, {"clusters": np.zeros(N)}, "has one cluster"),
        (OUTCOME, {"clusters": SCHOOL[1:]}, "clusters has 599 rows, but X has 600"),
        (OUTCOME, {"clusters": X}, "one label for each row"),
        (OUTCOME, {"strata": np.where(np.arange(N) == 4, None, REGION)}, "missing label in row 4"),
        (OUTCOME, {"strata": "region"}, "A name for strata needs"),
        ("pays", {"X": TABLE}, "Did you mean 'pay'"),
        ("region", {"X": TABLE}, "'region' holds labels"),
        (["pay", "a"], {"X": TABLE}, "'a' was balanced too"),
        ({"u": OUTCOME, "v": np.r_[OUTCOME[1:], np.nan]}, {}, "'v' contains NaN in row 599"),
        (np.r_[np.inf, OUTCOME[1:]], {}, "outcome contains infinity in row 0"),
        ([], {}, "outcome is empty"),
        ({}, {}, "outcome is empty"),
    ],
)
def test_bad_arguments(outcome, options, message):
    with pytest.raises(ValueError, match=message):
        fitted("effect").estimate(outcome, **options)


def test_a_series_in_another_order_is_told_of():
    shuffled, balancer = TABLE.sample(frac=1, random_state=0), fitted("effect")
    for name, call in [
        ("outcome", lambda: balancer.effect(shuffled["pay"])),
        ("outcome", lambda: balancer.estimate(shuffled[["pay", "hours"]])),
        ("clusters", lambda: fitted("mean").estimate(OUTCOME, clusters=shuffled["school"])),
        ("outcome", lambda: clone(balancer).fit(X, TABLE["arm"]).estimate(shuffled["pay"])),
        ("y", lambda: clone(balancer).fit(FRAME, shuffled["arm"])),
        ("y", lambda: balancer.weigh(FRAME, shuffled["arm"])),
        ("y", lambda: sf.DWRRegressor().fit(FRAME, shuffled["pay"])),
        ("sample_weight", lambda: sf.Decorrelator().fit(FRAME, None, shuffled["hours"])),
    ]:
        with pytest.warns(InputWarning, match=f"^{name} has the index of the other rows in anot"):
            call()
    balancer.effect(TABLE["pay"].set_axis(range(1000, 1000 + N)))  # labels that say nothing
    assert b"pandas" not in pickle.dumps(balancer)


@pytest.mark.parametrize("kind", ["mean", "effect"])
def test_a_table_in_another_order_is_refused(kind):
    with pytest.raises(ValueError, match="or from their order"):
        fitted(kind).estimate(OUTCOME[::-1], X=FRAME[::-1].reset_index(drop=True))


def test_the_order_is_checked_even_if_the_weights_are_nearly_equal():
    rng = np.random.default_rng(1)
    rows, treated = rng.standard_normal((20_000, 2)), rng.random(20_000) < 0.5
    balancer = sf.ConfounderBalancer().fit(rows, treated)
    assert balancer.estimate(2.0 * treated, X=rows).effect == approx(2)
    with pytest.raises(ValueError, match="or from their order"):
        balancer.estimate(2.0 * treated[::-1], X=rows[::-1])


@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_the_options_that_are_reported_give_the_same_weights(estimand):
    balancer = fitted("effect", estimand=estimand)
    again = fitted("effect", **json.loads(json.dumps(balancer.get_params())))
    assert np.array_equal(again.weights_, balancer.weights_)
    switched = clone(balancer).set_params(estimand="ate").get_params()
    assert (switched["min_ess"], switched["min_weight"], switched["tol"]) == (0.1, 0.05, 1e-4)


def test_rows_that_were_dropped_for_their_treatment_stay_out_when_the_table_is_passed():
    arm = TABLE["arm"].mask(TABLE.index < 100)
    balancer = sf.ConfounderBalancer(missing="drop").fit(FRAME, arm)
    expected = sf.ConfounderBalancer().fit(X[100:], TREATED[100:]).estimate(OUTCOME[100:])
    assert balancer.estimate("pay", X=TABLE).interval == approx(expected.interval)
