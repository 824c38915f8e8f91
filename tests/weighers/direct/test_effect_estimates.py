"""Effects, their standard errors, and the checks before them."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import stablefit as sf
from reference.effects import influence_on_slope, influences_on_differences
from stablefit._weighers.estimate import Estimate, Figure
from stablefit.exceptions import BalanceWarning

rng = np.random.default_rng(0)
X = rng.normal(size=(300, 2)) * [3, 0.5] + [0, 2000]
DOSE = X[:, 0] / 10 + rng.normal(size=300)
TREATED, ARMS = (DOSE > 0).astype(int), np.digitize(DOSE, [-0.5, 0.5])
OUTCOME = X[:, 0] * (1 + TREATED) + DOSE + rng.normal(size=300)
BASE = rng.uniform(0.2, 2, 300)


@pytest.fixture
def balancer():
    return sf.ConfounderBalancer().fit(X, TREATED)


def reloaded(weigher, folder, **options):
    weigher.save(folder / "weigher.sf", **options)
    return sf.load(folder / "weigher.sf")


def lines(estimate):
    return [" ".join(line.split()) for line in str(estimate).splitlines()]


def test_an_estimate_prints_as_a_table():
    estimate = Estimate.of([Figure(10.0, 2.0, (6.080072, 13.919928))], ["no", "yes"], 0.95, "att")
    assert lines(estimate) == [
        "Average effect on the treated. It is causal only if the covariates hold every confounder.",
        *(
            "",
            "effect standard error 95% interval",
            "group 'yes' versus group 'no' 10 2 6.0801 to 13.92",
        ),
    ]
    slope = Estimate.of([Figure(1234.5, 0.0, (1234.5, 1234.5))], [None, None], 0.9, "ate")
    assert lines(slope)[-1] == "For each unit 1,234.5 0 1,234.5 to 1,234.5"


def test_each_further_class_has_an_interval():
    figures = [Figure(10.0, 2.0, (6.710293, 13.289707)), Figure(-5.0, 3.0, (-9.934561, -0.065439))]
    estimate = Estimate.of(figures, list("abc"), 0.9, "ate")
    assert (estimate.treated, estimate.std_error) == (["b", "c"], {"b": 2, "c": 3})
    assert lines(estimate)[2:] == [
        "effect standard error 90% interval",
        "group 'b' versus group 'a' 10 2 6.7103 to 13.29",
        "group 'c' versus group 'a' -5 3 -9.9346 to -0.065439",
    ]


@pytest.mark.parametrize("base", [None, BASE])
@pytest.mark.parametrize(
    ("estimand", "y", "target"),
    [("ate", TREATED, 1), ("att", TREATED, TREATED), ("atc", TREATED, 1 - TREATED),
     ("ate", ARMS, 1)],
)  # fmt: skip
def test_an_effect_is_a_difference_of_weighted_means(estimand, y, target, base):
    weigher = sf.ConfounderBalancer(estimand=estimand).fit(X, y, base)
    base = np.ones(300) if base is None else base
    mass, found = weigher.weights_ * base, weigher.estimate(OUTCOME)
    means = np.array([np.average(OUTCOME, weights=mass * (y == k)) for k in np.unique(y)])
    influences = influences_on_differences(X - X.mean(axis=0), OUTCOME, y, mass, base * target)
    errors = np.linalg.norm(influences, axis=1)
    for value, expected in [(found.effect, means[1:] - means[0]), (found.std_error, errors)]:
        assert value == approx(dict(enumerate(expected, 1)) if y is ARMS else expected[0], rel=1e-5)
    assert (found.confidence, found.estimand, found.reference) == (0.95, estimand, 0)


def test_a_continuous_effect_is_a_weighted_slope():
    weigher = sf.ConfounderBalancer().fit(X, DOSE)
    found, mass = weigher.estimate(OUTCOME), weigher.weights_
    assert found.effect == approx(np.polyfit(DOSE, OUTCOME, 1, w=np.sqrt(mass))[0])
    error = np.linalg.norm(influence_on_slope(X - X.mean(0), OUTCOME, DOSE, mass, np.ones(300)))
    assert found.std_error == approx(error, rel=1e-4)
    assert found.treated is found.reference is None
    table = weigher.report().balance
    assert table.smd_before == approx(np.corrcoef(DOSE, X.T)[0, 1:])
    assert table.smd_after == approx([0, 0], abs=1e-3)
    assert (*table.ess_before, *table.ess_after) == approx((300, 300**2 / sum(mass**2)))
    assert table.variance_ratio_before == table.variance_ratio_after == [None, None]


@pytest.mark.parametrize(("left", "count"), [(0.04, 0), (0.05, 0), (0.051, 1), (-0.06, 1)])
def test_an_effect_warns_once_of_a_correlation_over_a_twentieth(balancer, left, count):
    balancer._report = replace(balancer.report(), correlation_after=np.full((3, 3), left))
    with warnings.catch_warnings(record=True, action="always") as caught:
        balancer.effect(OUTCOME)
    message = (
        f"The weights leave 'treatment' and 'x0' correlated at {left:.2f}, so the estimate is "
        "still confounded. If the groups overlap, lower min_ess or min_weight."
    )
    assert [(w.category, str(w.message)) for w in caught] == [(BalanceWarning, message)] * count


@pytest.mark.parametrize("confidence", [0, 1])
def test_a_confidence_is_inside_zero_and_one(balancer, confidence):
    with pytest.raises(ValueError, match=r"confidence must be a number from 0\.001 to 0\.999999;"):
        balancer.estimate(OUTCOME, confidence=confidence)


@pytest.mark.parametrize(("column", "limit"), [(0, 1e-3 * X[:, 0].std()), (1, 2.5e-3)])
def test_a_saved_weigher_allows_only_rounding_in_the_covariates(balancer, tmp_path, column, limit):
    loaded, step = reloaded(balancer, tmp_path), limit * np.eye(2)[column]
    found = loaded.estimate(OUTCOME, X=X + 0.9 * step)
    assert found.std_error == approx(balancer.estimate(OUTCOME).std_error)
    with pytest.raises(ValueError, match="The covariates differ from the training rows"):
        loaded.estimate(OUTCOME, X=X - 1.1 * step)


@pytest.mark.parametrize(
    ("outcome", "table", "message"),
    [
        (OUTCOME, None, "A saved weigher holds no covariates"),
        (OUTCOME, X[1:], "X has 299 rows, and the training table had 300"),
        (OUTCOME, np.r_[X, X], "X has 600 rows, and the training table had 300"),
        ("y", X, "An outcome's name needs the Stream that holds it"),
    ],
)
def test_an_estimate_needs_the_training_table(balancer, tmp_path, outcome, table, message):
    with pytest.raises(ValueError, match=message):
        reloaded(balancer, tmp_path).estimate(outcome, X=table)


def test_an_effect_needs_the_saved_weights(balancer, tmp_path):
    with pytest.raises(ValueError, match="An effect needs the weights of all rows"):
        reloaded(balancer, tmp_path, weights=False).effect(OUTCOME)


def test_a_pickle_keeps_covariates_that_are_in_memory(balancer):
    assert pickle.loads(pickle.dumps(balancer)).estimate(OUTCOME) == balancer.estimate(OUTCOME)


def test_a_dropped_row_needs_no_outcome(balancer):
    weigher = sf.ConfounderBalancer(missing="drop").fit(np.r_[[[np.nan, 0]], X], np.r_[0, TREATED])
    found = weigher.estimate(np.r_[np.nan, OUTCOME])
    assert found.interval == approx(balancer.estimate(OUTCOME).interval)
