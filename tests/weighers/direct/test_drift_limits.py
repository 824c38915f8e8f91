"""What counts as drift, on rows whose means and correlations are exact."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from stablefit._backend import _native
from stablefit._data.features import RankMap
from stablefit._data.rows import Rows
from stablefit._data.schema import MissingCounts, Schema
from stablefit._weighers.balance import Balance
from stablefit._weighers.drift import Drift, measure
from stablefit._weighers.drift_alarms import Thresholds, missing_value_alarms
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.fit import Weighed
from stablefit._weighers.report import Report

MEANS, DEVIATIONS = np.array([10.0, -20, 30]), np.array([2.0, 4, 0.5])
NO_PAIRS = np.zeros((3, 3), bool)
FLAT = "Nearly all rows have one value, or only missing values or unknown levels, in 'a'."
DEFAULTS = Thresholds(0.5, 0.2, 0.5, 0.25, 0.1, None)
# With no reference, as an older release saved it, so that correlations are Pearson's.
REPORT = Report(
    *(10**9, 0.8, 0.1, 3.0, True, 5, ["a", "b", "c"], DEVIATIONS, np.eye(3), np.eye(3), [], []),
    mean_before=MEANS,
    mean_after=MEANS,
    _title="Weigher",
    _targeted=~np.eye(3, dtype=bool),
    _basis=np.arange(3),
    _fourier=None,
)


def signs(n_rows=400):
    """Three uncorrelated columns of ±1, in each run of eight rows."""
    return np.resize(list(product([1.0, -1.0], repeat=3)), (n_rows, 3))


def linked(size, n_rows=400):
    z = signs(n_rows)
    z[:, 2] = size * z[:, 1] + np.sqrt(1 - size**2) * z[:, 2]
    return z


def drift(z, weights=1.0, *, base=None, moved=None, means=MEANS, limits=DEFAULTS, **changes):
    """Of the rows that lie `z` deviations from the fitted means."""
    rows, weights = Rows(MEANS + z * DEVIATIONS, base), np.ones(len(z)) * weights
    weighed = Weighed(rows, weights, rows if moved is None else rows.weighted(moved))
    schema = Schema(list("abc")[-len(means) :], [None] * len(means), means=means)
    missing = MissingCounts(len(z), 0, np.zeros(len(means)))
    return measure(replace(REPORT, **changes), schema, weighed, weights, missing, limits)


def chance(count, n_tests):
    return norm.isf(0.001 / n_tests) / np.sqrt(count)


def correlations(ab, ac, bc):
    return np.array([[1, ab, ac], [ab, 1, bc], [ac, bc, 1]])


def balance_of(names):
    zeros = np.zeros(len(names))
    return Balance(names, zeros, zeros, [], [], ["target", "sample"], np.ones(2), np.ones(2))


def test_the_figures_are_those_of_numpy():
    rng = np.random.default_rng(0)
    z, weights = rng.normal(size=(50, 3)) @ rng.normal(size=(3, 3)) + 1, rng.uniform(0, 3, 50)
    before, after = correlations(0.9, -0.6, 0.3), correlations(0.1, -0.2, 0.6)
    found = drift(z, weights, correlation_before=before, correlation_after=after)
    cov, upper = np.cov(z.T, aweights=weights), np.triu_indices(3, 1)
    weighted = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
    assert found.mean_weight == approx(weights.mean())
    assert (found.ess, found.fitted_ess) == approx((weights.sum() ** 2 / 50 / sum(weights**2), 0.8))
    assert found.shifts == approx(dict(zip("abc", z.mean(axis=0), strict=True)))
    assert found.correlation == approx([abs(m[upper]).mean() for m in (np.corrcoef(z.T), weighted)])
    assert found.fitted_correlation == approx((0.6, 0.3))


def missing_alarms(n_rows, n_missing, n_dropped=0, fitted=(1000, 0, [100])):
    counts = fitted and MissingCounts(*fitted[:2], np.array(fitted[2]))
    new = MissingCounts(n_rows, n_dropped, np.array([n_missing]))
    return missing_value_alarms(new, Schema(["a"], [None], missing_counts=counts), 0.25)


@pytest.mark.parametrize(
    ("n_rows", "n_missing", "verdict"),
    [(10_000, 1490, None), (10_000, 1510, 0), (10_000, 3490, 0), (10_000, 3510, 1),
     (10_000, 0, None), (10, 5, None), (10, 6, 1)],
)  # fmt: skip
def test_a_rise_in_missing_values_is_a_difference_and_then_a_failure(n_rows, n_missing, verdict):
    expected = [], []
    if verdict is not None:
        expected[verdict].append(
            f"More values are missing, or are unknown levels, in 'a': up to "
            f"{n_missing / n_rows:.0%}, against 10% in the fitted rows."
        )
    assert missing_alarms(n_rows, n_missing) == expected


def test_no_rows_at_all_is_a_failure():
    assert missing_alarms(0, 0) == ([], ["There are no rows."])


def test_dropped_rows_are_judged_against_those_that_the_fit_dropped():
    message = "1,200 of 2,000 rows have missing values, and a weight of 0."
    assert missing_alarms(2000, 0, 1200) == ([], [message])
    assert missing_alarms(2000, 0, 1200, fitted=(1000, 600, [0])) == ([], [])


def test_an_older_weigher_may_have_had_half_its_values_missing():
    message = "More values are missing, or are unknown levels, in 'a': up to 95%."
    assert missing_alarms(1000, 500, fitted=None) == ([], [])
    assert missing_alarms(1000, 950, fitted=None) == ([], [message])


def test_rows_without_weight_have_no_figures():
    found = drift(signs(8), base=np.zeros(8))
    assert (found.ess, found.mean_weight, found.shifts, found.correlation) == (0, 0, {}, None)
    assert str(found).splitlines() == [
        "Mean weight 0.000, effective sample size 0.0% (80.0% in the fitted rows)",
        "Under 30 rows are too few to judge the weights on.",
    ]


def test_a_small_total_weight_is_still_measured():
    assert drift(signs(8), base=np.full(8, 1 / 8)).ess == approx(1)


def test_weights_of_zero_leave_no_effective_rows():
    found = drift(signs(), 0.0)
    assert (found.ess, found.mean_weight) == (0, 0)
    assert found.differences == ["The mean weight is 0.00, against 1 in the fitted rows."]
    assert found.failures == ["The effective sample size fell from 80.0% to 0.0%."]
    assert found.problems == found.failures + found.differences


def test_rows_that_all_keep_their_weights_are_fine():
    found = drift(signs(), 3.0, moved=np.zeros(400))
    assert (found.ess, found.mean_weight, found.problems) == (1, 1, [])


@pytest.mark.parametrize(("n_rows", "count"), [(29, 0), (30, 1), (31, 1)])
def test_fewer_than_thirty_rows_are_not_judged(n_rows, count):
    assert len(drift(signs(n_rows) + 5).problems) == count


@pytest.mark.parametrize("margin", [-0.001, 0.001])
class TestLimits:
    @pytest.mark.parametrize(("n_rows", "limit"), [(400, 0.5), (32, chance(32, 3))])
    def test_a_moved_mean(self, margin, n_rows, limit):
        found = drift(signs(n_rows) - [0, limit + margin, 0])
        message = f"The rows have moved in 'b', by up to {limit + margin:.3g} deviations."
        assert (found.differences, found.failures) == ([message] * (margin > 0), [])

    def test_a_moved_mean_fails_only_past_a_limit_of_the_users(self, margin):
        found = drift(
            signs() + np.array([0.3 + margin, 0, 0]), limits=replace(DEFAULTS, max_shift=0.3)
        )
        assert (len(found.failures), found.differences) == (margin > 0, [])

    def test_the_fits_own_noise_is_allowed_for(self, margin):
        z = signs(64) + np.array([chance(32, 3) + margin, 0, 0])
        assert len(drift(z, n_rows=64).differences) == (margin > 0)

    @pytest.mark.parametrize(("sign", "shown"), [(1, "1.25"), (-1, "0.75")])
    def test_the_mean_weight(self, margin, sign, shown):
        message = f"The mean weight is {shown}, against 1 in the fitted rows."
        assert drift(signs(), 1 + sign * (0.25 + margin)).differences == [message] * (margin > 0)

    @pytest.mark.parametrize(("new", "sign"), [(0.7, 1), (-0.5, -1)])
    def test_a_correlation_outside_what_the_fit_left(self, margin, new, sign):
        found = drift(linked(new + sign * margin), correlation_after=correlations(0, 0, 0.2))
        message = f"The weights leave 'b' and 'c' correlated at {new:.2f}, against 0.20 in the fit"
        assert [text[: len(message)] for text in found.failures] == [message] * (margin > 0)

    def test_a_correlation_that_the_weights_add_counts_twice(self, margin):
        z = signs()
        found = drift(z, 1 + (0.25 + margin) * z[:, 1] * z[:, 2])
        assert (len(found.failures), found.differences) == (margin > 0, [])

    def test_a_changed_correlation(self, margin):
        before = correlations(0, 0, 0.25 + margin)
        message = "Before weighting, 'b' and 'c' are correlated at 0.00, against 0.25 in the fitted"
        found = drift(signs(), correlation_before=before, _reference=ranked(before))
        assert [text[: len(message)] for text in found.differences] == [message] * (margin > 0)

    def test_a_missed_target(self, margin):
        found = drift(
            signs() + np.array([0, 0.3, 0]),
            _targeted=NO_PAIRS,
            balance=balance_of(["a", "b"]),
            mean_after=MEANS + DEVIATIONS * [0, 0.3 + 0.2 + margin, 9],
        )
        message = "The weights miss the target in 'b', by up to 0.20 deviations."
        assert found.failures == [message] * (margin > 0)
        assert found.correlation is found.fitted_correlation is None

    @pytest.mark.parametrize(
        ("measure", "limit"), [("correlation", 0.2), ("standardised difference", 0.2 * 0.4)]
    )
    def test_a_treatments_imbalance(self, margin, measure, limit):
        deviations, z = np.array([2, 0.4, 0.5]), linked(limit + margin, 4000)
        balance = SimpleNamespace(measure=measure)
        found = drift(z * deviations / DEVIATIONS, deviations=deviations, balance=balance)
        assert len(found.failures) == (margin > 0)

    def test_a_collapsed_column(self, margin):
        assert drift(signs() * [np.sqrt(0.1 - margin), 1, 1]).failures == [FLAT] * (margin > 0)


def ranked(before):
    """A reference in which ±1 deviation are the ranks of two equally common values."""
    steps = np.where(np.arange(_native.KNOTS), 1.0, -1.0)
    knots = MEANS[:, None] + DEVIATIONS[:, None] * steps
    ranks = RankMap(knots, np.tile(steps / 4, (3, 1)))
    return DriftReference(ranks, np.full(3, 1 / 16), before, np.eye(3))


def test_rows_beyond_the_fitted_range_are_a_failure():
    found = drift(signs() + np.array([0, 3, 0]), _reference=ranked(np.eye(3)))
    assert found.failures == [
        "Nearly all rows lie in a small part of the fitted range of 'b', or beyond it."
    ]


def test_one_far_row_moves_no_mean_and_makes_no_correlation():
    z = signs()
    z[0, :2] = 400
    found = drift(z)
    assert found.shifts["a"] > 0.9 and found.correlation[0] > 0.33 and found.problems == []


def test_one_heavy_row_is_no_fall_in_the_ess():
    found = drift(signs(), np.r_[40, np.ones(399)])
    assert found.ess < 0.3 and found.problems == []


@pytest.mark.parametrize(
    "changes",
    [
        {"_targeted": NO_PAIRS},
        {"balance": balance_of(["a"])},
        {"_targeted": NO_PAIRS, "balance": balance_of(["a"]), "mean_after": None},
    ],
)
def test_only_a_weigher_that_matches_means_can_miss_them(changes):
    assert drift(signs(), **{"mean_after": MEANS + 9} | changes).problems == []


def test_only_the_worst_pair_is_named():
    z = signs() @ np.linalg.cholesky(correlations(0.55, 0.8, 0.6)).T
    assert drift(z).failures == [
        "The weights leave 'a' and 'c' correlated at 0.80, against 0.00 in the fitted rows."
    ]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_copied_column_has_a_correlation_of_one(sign):
    z = signs()[:, [0, 0, 2]] * [1, sign, 1]
    assert drift(z).correlation == approx((1 / 3, 1 / 3))


def test_the_furthest_column_is_named_first():
    assert drift(signs() + np.array([1, 0, -12.34])).problems == [
        "The rows have moved in 'c', 'a', by up to 12.3 deviations."
    ]


@pytest.mark.parametrize(
    ("value", "is_told"),
    [(0, True), (-9e-5, True), (1.1e-4, False), (-0.01, False), (0.136, False), (0.137, True),
     (-0.137, True)],
)  # fmt: skip
def test_one_value_is_a_problem_at_the_mean_or_beyond_chance(value, is_told):
    z = signs()
    z[:, 0] = value  # 400 · value² / (1 + value²) passes log(3 / 0.002) at 0.1365
    assert drift(z).problems == [FLAT] * is_told


def test_a_column_that_was_constant_moves_in_its_own_units():
    found = drift(signs() * [0, 1, 1] + [0.125, 0, 0], deviations=DEVIATIONS * [0, 1, 1])
    assert (found.shifts["a"], found.problems) == (approx(0.25), [])


@pytest.mark.parametrize(
    ("n_rows", "fitted", "is_told"),
    [(320, 0.49, False), (320, 0.5, False), (320, 0.51, True), (32, 29.5 / 32, False),
     (32, 30 / 32, True), (32, 31 / 32, True)],
)  # fmt: skip
def test_losing_half_of_thirty_effective_rows_is_a_failure(n_rows, fitted, is_told):
    weights = 4.0 * (np.arange(n_rows) < n_rows / 4)
    message = f"The effective sample size fell from {fitted:.1%} to 25.0%."
    assert drift(signs(n_rows), weights, ess=fitted).failures == [message] * is_told


@pytest.mark.parametrize("mean_before", [MEANS, None])
def test_a_treatment_has_no_shift(mean_before):
    found = drift(signs() + np.array([5, 0.1, 0.2]), means=MEANS[1:], mean_before=mean_before)
    assert (found.shifts, found.problems) == (approx({"b": 0.1, "c": 0.2}), [])


def test_the_summary_shows_the_verdict_and_the_five_largest_shifts():
    shifts = dict(zip("abcdef", [0.0, -3, 2, -0.001, 1, 0.5], strict=True))
    figures = np.ones(1), 0.5, 0.75, 1.25, shifts, (0.4, 0.3), (0.2, 0.1)
    found = Drift(*figures, ["Bad.", "Odd."], ["Bad."], ["Odd."], 30)
    assert [" ".join(line.split()) for line in str(found).splitlines()] == [
        "Mean weight 1.250, effective sample size 50.0% (75.0% in the fitted rows)",
        *("The weights no longer work, or the data is broken:", "Bad."),
        *("These rows differ from the fitted ones:", "Odd."),
        *("", "Means that moved most in deviations"),
        *("b -3.00", "c +2.00", "e +1.00", "f +0.50", "d +0.00", ""),
        *("Mean |correlation| before after", "new rows 0.400 0.300", "fitted rows 0.200 0.100"),
    ]
    assert "correlation" not in str(replace(found, correlation=None))
    assert "ones, but the weights still work:\nOdd." in str(replace(found, failures=[]))
    assert "No sign of drift." in str(replace(found, failures=[], differences=[]))
