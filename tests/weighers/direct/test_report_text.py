"""What a report holds, and how it prints."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from stablefit._data.rows import Rows
from stablefit._data.schema import Category, Schema
from stablefit._solvers.weight_function import Solution, WeightFunction
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.report import Report
from stablefit._weighers.reporting import make_report


def correlations(ab, ac, bc):
    return np.array([[1, ab, ac], [ab, 1, bc], [ac, bc, 1]])


REPORT = Report(
    *(1200, 0.75, 0.12345, 4.5678, True, 7, ["a", "b", "c"], np.array([2, 0.5, 1])),
    *(correlations(0.6, 0, -0.8), correlations(0.3, 0, -0.4), [], []),
    mean_before=np.array([1.0, 2, 3]),
    mean_after=np.array([1.5, 1, 3]),
    _title="Weigher",
    _targeted=~np.eye(3, dtype=bool),
    _basis=np.arange(3),
    _fourier=None,
)


def lines(**changes):
    return [" ".join(line.split()) for line in str(replace(REPORT, **changes)).splitlines()]


def notes(**changes):
    shown = lines(**changes)
    return shown[2 : shown.index("")]


def test_the_whole_summary():
    assert lines() == [
        "Weigher: 1,200 rows, 3 columns, converged after 7 passes",
        "Effective sample size 75.0%, weights from 0.123 to 4.57",
        *("", "Overall before after", "mean |correlation| 0.467 0.233"),
        *("largest |correlation| 0.800 0.400", "smallest eigenvalue 0.000 0.500"),
        *("", "Worst pairs before after"),
        *("b ~ c -0.800 -0.400", "a ~ b 0.600 0.300", "a ~ c 0.000 0.000"),
        *("", "Means before after in deviations", "b 2 1 -2.00", "a 1 1.5 +0.25", "c 3 3 +0.00"),
    ]


@pytest.mark.parametrize(("n_iter", "text"), [(0, "0 passes"), (1, "1 pass"), (2, "2 passes")])
def test_passes_are_counted(n_iter, text):
    assert lines(n_iter=n_iter, converged=False)[0].endswith(f", NOT CONVERGED after {text}")


def test_only_a_bound_that_holds_rows_is_mentioned():
    message = "12.5% of the rows are held at the {} bound"
    assert notes(share_at_min=0.125, share_at_max=0.0) == [message.format("lower")]
    assert notes(share_at_max=0.125) == [message.format("upper")]


@pytest.mark.parametrize(
    ("names", "text"),
    [("p", "p"), ("pqrst", "p, q, r, s, t"), ("pqrstu", "p, q, r, s, t and 1 more"),
     ("pqrstuvwxyz", "p, q, r, s, t and 6 more")],
)  # fmt: skip
def test_long_lists_are_cut_at_five(names, text):
    found = notes(constant=list(names), not_separable=[("a", "b")])
    assert found[:2] == ["Not separable: a ~ b", f"Constant: {text}"]


@pytest.mark.parametrize(
    ("width", "n_constant", "n_left_out"), [(3, 0, 1), (4, 1, 0), (4, 0, 0), (4, 0, 1), (7, 2, 1)]
)
def test_pairs_that_are_left_out_are_mentioned(width, n_constant, n_left_out):
    varies, names = np.arange(width) < width - n_constant, list("abcdefg"[:width])
    targeted = np.outer(varies, varies) & ~np.eye(width, dtype=bool)
    targeted[0, 1] = targeted[1, 0] = not n_left_out
    found = notes(
        names=names,
        constant=names[width - n_constant :],
        _targeted=targeted,
        correlation_before=np.eye(width),
        correlation_after=np.eye(width),
        mean_after=None,
    )
    message = "Pairs that were not to be decorrelated, such as a category's levels, are left out."
    assert found[bool(n_constant) :] == [message] * n_left_out


@pytest.mark.parametrize(
    ("ess", "left", "is_told"),
    [(0.89, 0.91, True), (0.9, 0.91, False), (0.91, 0.91, False), (0.89, 0.89, False)],
)
def test_a_loss_of_rows_for_little_gain_is_mentioned(ess, left, is_told):
    found = notes(ess=ess, correlation_after=left * REPORT.correlation_before)
    assert found == ["The weights did not cut the mean correlation by a tenth."] * is_told


def test_fourier_features_are_judged_by_their_own_correlations():
    assert notes(_fourier=(0.25, 0.125), correlation_after=REPORT.correlation_before) == [
        "Mean |correlation| of Fourier features: 0.250 before, 0.125 after"
    ]


def test_a_report_without_pairs_or_means_has_no_table():
    assert lines(_targeted=np.zeros((3, 3), bool), mean_before=None)[2:] == [
        "There was no pair of columns to decorrelate."
    ]


@pytest.mark.parametrize(
    ("mean", "text"),
    [(999.4, "999.4"), (1000, "1,000"), (-12345.6, "-12,346"), (1e12 - 1, "999,999,999,999"),
     (1e12, "1e+12"), (2e12, "2e+12"), (0.0123456, "0.01235")],
)  # fmt: skip
def test_means_are_written_for_their_size(mean, text):
    means = np.full(3, float(mean))
    assert lines(mean_before=means, mean_after=means)[-1] == f"c {text} {text} +0.00"


@pytest.mark.parametrize(("width", "head"), [(20, "Means"), (21, "The 20 means that moved most")])
def test_at_most_twenty_means_are_shown(width, head):
    shown = lines(
        names=[f"x{j}" for j in range(width)],
        deviations=np.zeros(width),
        mean_before=np.zeros(width),
        mean_after=np.arange(width, dtype=float),
        _targeted=np.zeros((width, width), bool),
    )
    assert shown[4] == f"{head} before after in deviations"
    assert shown[5:] == [f"x{j} 0 {j} +{j}.00" for j in range(width)[::-1][:20]]


def test_the_number_of_worst_pairs():
    assert REPORT.worst_pairs(0) == []
    assert REPORT.worst_pairs(1) == [("b", "c", -0.8, -0.4)]
    wide = {"correlation_before": np.eye(4), "correlation_after": np.eye(4), "names": list("abcd")}
    assert len(replace(REPORT, _targeted=np.ones((4, 4), bool), **wide).worst_pairs()) == 5
    for count in (-1, 1.5):
        with pytest.raises(ValueError, match="count must be an integer of at least 0;"):
            REPORT.worst_pairs(count)


def test_the_smallest_eigenvalue_is_from_zero_to_one():
    assert replace(REPORT, _basis=np.arange(0)).min_eigenvalue_after == 1
    assert replace(REPORT, correlation_after=correlations(1, 1, -1)).min_eigenvalue_after == 0


def made(weights, low=0.5, high=2.5, base=None):
    """A report on two levels, a number, a constant and the number's double, and those columns."""
    level, x = np.array([0.0, 1, 1, 0, 1]), np.array([1.0, 2, 4, 9, 30])
    X = np.column_stack([1 - level, level, x, np.full(5, 7), 2 * x])
    schema = Schema(list("gxky"), [Category(["u", "v"], np.array([0.4, 0.6])), None, None, None])
    stats = ColumnStats(Rows(X, base), schema)
    solution = Solution(WeightFunction(np.asarray, low, high), np.array(weights), 0.6, 3, True)
    return make_report("Weigher", stats, stats.all_pairs(), solution), X


def test_a_report_measures_the_weighted_columns():
    weights = [0.5, 0.5, 0.6, 0.9, 2.5]
    report, X = made(weights)
    assert (report.n_rows, report.min_weight, report.max_weight) == (5, 0.5, 2.5)
    assert (report.constant, report.not_separable) == (["k"], [("x", "y")])
    assert_allclose(report.deviations, X.std(axis=0))
    assert_allclose(report.mean_before, X.mean(axis=0))
    assert_allclose(report.mean_after, np.average(X, axis=0, weights=weights))
    assert report._basis.tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, (0.4, 0.2)),
        ({"base": np.array([1.0, 2, 3, 4, 10])}, (0.15, 0.5)),
        ({"high": np.inf}, (0.4, 0)),
        ({"low": 0.0}, (0, 0.2)),
        ({"low": 1.0, "high": 1.0}, (0, 0)),
    ],
)
def test_rows_within_rounding_of_a_bound_are_held_at_it(options, shares):
    report, _ = made([0.5, 0.5 + 4e-7, 0.5 + 6e-7, 2.5 - 3e-6, 2.5 - 2e-6], **options)
    assert (report.share_at_min, report.share_at_max) == approx(shares)


def test_weights_of_zero_are_held_at_a_bound_of_zero():
    assert made([0.0, 1, 1, 1, 2], low=0.0)[0].share_at_min == approx(0.2)
