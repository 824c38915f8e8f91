"""The balance table's figures, problems and text."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._weighers.balance import Balance, Groups

TABLE = Balance(
    *(list("abcd"), np.array([0.2, -0.9, 0.5, 0.3]), np.array([0.01, -0.02, 0, 0.05])),
    *([2.0, None, 1, 1], [1.5, None, 1, 1], ["no", "yes"]),
    *(np.array([2000.0, 100]), np.array([1500.0, 80])),
)


def lines(**changes):
    return [" ".join(line.split()) for line in str(replace(TABLE, **changes)).splitlines()]


def identity(width):
    return AffineMap(np.zeros(width), np.ones(width), np.zeros(width))


def groups(means, variances):
    return Groups(np.ones(len(means)), np.array(means, float), np.array(variances, float))


def test_each_group_has_its_weighted_moments():
    X, weights = np.array([[1.0, 5], [7, 2], [5, 5], [4, 8]]), np.array([0.1, 2, 0.3, 1])
    found = Groups.of(Rows(X, weights), identity(2), np.array([0, 2, 0, 2]), 3)
    assert_allclose(found.sizes, [1.6, 0, 1.8])
    assert_allclose(found.means, [[4, 5], [0, 0], [6, 4]])
    assert_allclose(found.variances, [[3, 0], [0, 0], [2, 8]])


def test_a_variance_within_rounding_of_the_mean_is_zero():
    found = Groups.of(Rows(3 + np.outer([1, -1], [0.0029, 0.0031])), identity(2))
    assert_allclose(found.sizes, [2])
    assert_allclose(found.variances, [[0, 0.0031**2]])


@pytest.mark.parametrize(
    ("difference", "variances", "focus", "smd", "ratio"),
    [
        (6, [2, 16], None, 2, 8),
        (6, [4, 9], 0, 3, 2.25),
        (6, [4, 9], 1, 2, 2.25),
        (6, [0.25, 0.125], 0, 12, 0.5),
        (6, [0, 0.5], 0, 12, None),
        (6, [18, 0], 1, 2, None),
        (-6, [0, 0], None, -2, None),
        (0, [0, 0], None, 0, None),
        (1.9e-6, [0, 0], None, 0, None),
        (2.1e-6, [0, 0], None, 2, None),
    ],
)
def test_the_unit_is_a_deviation_from_before_weighting(difference, variances, focus, smd, ratio):
    before = groups([[1], [1 + difference]], np.c_[variances])
    after = groups([[1], [1 + difference / 2]], [[100], [300]])
    table = Balance.between(["a"], [0, 1], before, after, focus)
    assert (*table.smd_before, *table.smd_after) == approx((smd, smd / 2))
    assert (table.variance_ratio_before, table.variance_ratio_after) == ([ratio], [3])


def test_each_column_shows_its_furthest_group():
    three = groups([[1, 1], [4, 2], [2, -4]], [[1, 1], [2, 3], [4, 5]])
    table = Balance.between("ab", [0, 1, 2], three, three, 0)
    assert (table.smd_after.tolist(), table.variance_ratio_after) == ([3, -5], [2, 5])


def test_the_whole_summary():
    assert lines() == [
        "Largest standardised difference: 0.900 before, 0.050 after",
        *("Differences are the mean of group 'yes' minus that of group 'no'.", ""),
        "Balance SMD before after variance ratio before after",
        *("a +0.200 +0.010 2.00 1.50", "b -0.900 -0.020 - -"),
        *("c +0.500 +0.000 1.00 1.00", "d +0.300 +0.050 1.00 1.00", ""),
        *("Effective rows before after", "no 2,000.0 1,500.0", "yes 100.0 80.0"),
    ]


def test_a_continuous_treatment_has_correlations_and_no_reference():
    one = np.array([50.0])
    assert lines(groups=["all"], ess_before=one, ess_after=one, measure="correlation")[:3] == [
        "Largest correlation: 0.900 before, 0.050 after",
        "",
        "Balance correlation before after variance ratio before after",
    ]


def test_groups_without_rows_are_not_listed():
    sizes = np.array([0.0, 50, 60])
    shown = lines(groups=list("uvw"), ess_before=sizes, ess_after=sizes)
    assert shown[1] == "Differences are the mean of the furthest group minus that of group 'u'."
    assert shown[-3:] == ["Effective rows before after", "v 50.0 50.0", "w 60.0 60.0"]


def test_a_difference_over_the_tolerance_is_a_problem():
    assert replace(TABLE, smd_after=np.array([0.1, 0.101, -0.3, 0])).problems == [
        "The weights leave 'c', 'b' out of balance, with a standardised difference of up to 0.30."
    ]


@pytest.mark.parametrize(
    ("was", "now", "is_poor"),
    [(2000, 29.9, True), (2000, 30, False), (40, 9.9, True), (40, 10, False), (40, 11, False)],
)
def test_overlap_is_poor_under_thirty_rows_and_a_quarter(was, now, is_poor):
    message = (
        f"Overlap is poor: the {was:,} rows of 'yes' count as {now}. "
        "The columns that differed most are 'b', 'c', 'd'."
    )
    table = replace(TABLE, ess_before=np.array([99, was]), ess_after=np.array([99, now]))
    assert table.problems == [message] * is_poor


@pytest.mark.parametrize(("count", "title"), [(30, "Balance"), (31, "The 30 least balanced")])
def test_long_tables_and_lists_are_cut(count, title):
    names, smd, ones = [f"x{j}" for j in range(count)], np.arange(count) + 1.0, np.ones(count)
    table = Balance(names, 0 * smd, smd, [None] * count, [None] * count, names, 99 * ones, ones)
    _, columns, sizes = (text.splitlines() for text in str(table).split("\n\n"))
    assert columns[0].startswith(title)
    assert [line.split()[0] for line in columns[1:]] == names[-30:]
    assert [line.split()[0] for line in sizes[1:]] == names[:30]
    assert len(table.problems) == 4
    assert f" and {count - 5} more out of balance" in table.problems[0]
