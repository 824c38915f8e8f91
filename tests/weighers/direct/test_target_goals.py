"""From a target's table or mapping to the means that are matched."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import stablefit as sf
from stablefit._data.rows import Rows
from stablefit._data.schema import Category, Schema
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.target_keys import is_mapping
from stablefit._weighers.target_means import asked_means

NAN = np.nan
rng = np.random.default_rng(0)
SAMPLE = pd.DataFrame({"x": rng.normal(5, 3, 300), "g": rng.choice(list("uv"), 300)})
TARGET = pd.DataFrame({"x": rng.normal(6, 2, 80), "g": rng.choice(list("uv"), 80)})


def asked(target):
    """For three values, two values, a flag and a category of three levels."""
    X = np.column_stack([[1, 2, 4], [2, 6, 6], [0, 1, 0], np.eye(3)])
    category = Category(list("uvw"), np.full(3, 1 / 3))
    schema = Schema(["x0", "two", "flag", "g"], [None, None, None, category])
    return asked_means(target, ColumnStats(Rows(X), schema))


@pytest.mark.parametrize(
    ("target", "start", "means"),
    [
        ({0: 3}, 0, [3]),
        (pd.Series({"two": 2.5, "x0": -1}), 0, [-1, 2.5]),
        ({"two": {2: 0.25}}, 1, [5]),
        ({"two": {6: 0.25}}, 1, [3]),
        ({"two": {2: 0.1, 6.0: 0.9}}, 1, [5.6]),
        ({"flag": {True: 0.3}}, 2, [0.3]),
        ({"flag": {np.False_: 0.3}}, 2, [0.7]),
        ({"g": {"v": 0.999999, "unknown": 0}}, 4, [0.999999]),
        ({"g": {"v": 1 - 1e-10}}, 3, [0, 1, 0]),
        ({"g": {"u": 1}}, 3, [1, 0, 0]),
        ({"g": {"u": 0.33, "v": 0.33, "w": 0.33}}, 3, [1 / 3] * 3),
        ({"g": {"u": 0.505, "w": 0.505}}, 3, [0.5, 0, 0.5]),
    ],
)
def test_what_a_mapping_does_not_name_is_left_free(target, start, means):
    expected = np.full(6, NAN)
    expected[start : start + len(means)] = means
    assert_allclose(asked(target), expected)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({}, "target is empty."),
        ({7: 1}, "target names '7', which is not a column."),
        ({"x0": {1: 0.5}}, "Column 'x0' is numeric: give its mean, or make it a category."),
        ({"x0": np.inf}, "The target's mean of 'x0' must be a finite number; got inf."),
        ({"x0": "1"}, "The target's mean of 'x0' must be a finite number; got '1'."),
        ({"g": 0.5}, "Column 'g' is a category: give a mapping from its levels to shares."),
        ({"g": {"u": -0.1}}, "The target's share of 'u' in 'g' must be a number from 0 to 1;"),
        ({"g": {"z": 0.001}}, "The target has the level 'z' in column 'g', and the sample has no"),
        ({"g": {"u": 0.5, "v": 0.512}}, "The target's shares of 'g' add up to 1.01, not to 1."),
        ({"g": {"u": 0.5, "v": 0.488, "w": 0}}, "shares of 'g' add up to 0.988, not to 1."),
    ],
)
def test_a_mapping_that_cannot_be_met_is_refused(target, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        asked(target)


def test_a_frame_is_not_a_mapping():
    assert [is_mapping(v) for v in ({}, SAMPLE["x"], SAMPLE, [1])] == [True, True, False, False]


@pytest.mark.parametrize("n_missing", [0, 30])
def test_the_balance_table_is_in_deviations_of_the_values_in_the_target(n_missing):
    target = TARGET.assign(x=TARGET["x"].mask(TARGET.index < n_missing))
    weigher = sf.TargetBalancer(missing="fill" if n_missing else "error").fit(SAMPLE, target=target)
    table, weights = weigher.report().balance, weigher.weights_
    own, goal = (pd.get_dummies(frame).to_numpy(float) for frame in (SAMPLE, target))
    means, variances = np.nanmean(goal, axis=0), np.nanvar(goal, axis=0)
    assert np.average(own, axis=0, weights=weights) == approx(means, abs=1e-4)
    assert table.smd_before == approx((own.mean(axis=0) - means) / np.sqrt(variances))
    assert table.smd_after == approx([0, 0, 0], abs=1e-4)
    assert table.variance_ratio_before == approx(own.var(axis=0) / variances)
    weighted = np.cov(own.T, aweights=weights, ddof=0).diagonal()
    assert table.variance_ratio_after == approx(weighted / variances)
    assert [*table.ess_before, *table.ess_after] == approx([80, 300, 80, 300 * weigher.ess_])


def test_missing_labels_do_not_change_the_shares_in_the_target():
    target = pd.DataFrame({"x": [5.0] * 4, "g": ["u", "v", "v", None]})
    weights = sf.TargetBalancer(missing="fill").fit(SAMPLE, target=target).weights_
    assert np.average(SAMPLE["g"] == "u", weights=weights) == approx(1 / 3, abs=1e-4)


def test_the_balance_table_of_a_mapping_is_in_deviations_of_the_sample():
    table = sf.TargetBalancer().fit(SAMPLE, target={"x": 6}).report().balance
    assert (table.names, table.groups, table.tolerance) == (["x"], ["target", "sample"], 0.01)
    assert table.smd_before == approx([(SAMPLE["x"].mean() - 6) / SAMPLE["x"].std(ddof=0)])
    assert (table.variance_ratio_before, table.ess_before.tolist()) == ([None], [0, 300])


@pytest.mark.parametrize(
    ("missing", "target", "message"),
    [
        ("error", None, "TargetBalancer needs target=: a table, or columns' means and shares."),
        ("fill", TARGET.assign(x=NAN), "The target has only missing values in column 'x'."),
        ("drop", TARGET.assign(x=NAN), "The target has no rows, or none without a missing value."),
        ("error", TARGET.assign(x=NAN), "In the target: X contains NaN in column 'x', row 0."),
        ("error", TARGET.assign(g="z"), "The target has the level 'z' in column 'g'"),
        ("error", {"x": 1e5}, "Column 'x' is too far from its target for any weights."),
    ],
)
def test_an_unusable_target_is_refused(missing, target, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        sf.TargetBalancer(missing=missing).fit(SAMPLE[["g", "x"]], target=target)


def test_a_target_may_be_one_row():
    weights = sf.TargetBalancer().fit(SAMPLE[["x"]], target=pd.DataFrame({"x": [6.0]})).weights_
    assert np.average(SAMPLE["x"], weights=weights) == approx(6, abs=1e-4)
