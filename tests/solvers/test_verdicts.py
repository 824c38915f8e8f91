"""Each threshold of the searches decides something: on one side of it a column goes, and on the
other it stays."""

from dataclasses import replace

import numpy as np
import pytest

from planted import echo
from stablefit._data.rows import Rows
from stablefit._solvers.held_out import HeldOut, is_gain
from stablefit._solvers.hrm.effects import CRITERIA, examine
from stablefit._solvers.hrm.standardised import prepare
from stablefit._solvers.hrm.verdict import FOR_LABELS, FOR_VALUES, Case
from stablefit._solvers.linear import environment_moments
from support import assert_close, correlated

COSTLY = Case(
    **{"evidence": 100, "least_share": 0.1, "cost": 1, "chi_square": 100, "left": 0.01},
    **{"beyond_chance": 0.01, "price": 1, "acts_as_cause": False, "latent": True},
    conditional=False,
)
STILL_UNSTABLE = {"left": 0.9, "beyond_chance": 0.9}
MOSTLY_STABLE = {"left": 0.2, "beyond_chance": 0.2}


@pytest.mark.parametrize(
    ("thresholds", "setting", "name", "goes", "stays"),
    [
        (FOR_VALUES, {}, "evidence", 10.1, 10),
        (FOR_LABELS, {}, "evidence", 30.1, 30),
        (FOR_VALUES, {}, "least_share", 0.02, 0.019),
        (FOR_VALUES, {}, "acts_as_cause", False, True),
        (FOR_VALUES, {}, "price", 3, 3.1),
        (FOR_LABELS, {}, "price", 7, 7.1),
        (FOR_VALUES, {"price": 2.5}, "left", 0.05, 0.051),
        (FOR_VALUES, {"left": 0.5}, "price", 2, 2.1),
        (FOR_VALUES, {"left": 0.5}, "beyond_chance", 0.05, 0.051),
        (FOR_VALUES, MOSTLY_STABLE, "cost", 0.25, 0.251),
        (FOR_VALUES, MOSTLY_STABLE | {"cost": 0.2}, "left", 0.25, 0.251),
        (FOR_VALUES, MOSTLY_STABLE | {"cost": 0.2}, "price", 8, 8.1),
        (FOR_VALUES, {"latent": False}, "price", 5, 5.1),
        (FOR_VALUES, {"latent": False}, "beyond_chance", 0.25, 0.251),
        (FOR_VALUES, STILL_UNSTABLE | {"cost": 0.01}, "chi_square", 6, 6.1),
        (FOR_VALUES, STILL_UNSTABLE | {"chi_square": 1}, "cost", 0.02, 0.021),
        (
            FOR_VALUES,
            {"cost": 0, "chi_square": 0, "conditional": True},
            "beyond_chance",
            0.25,
            0.26,
        ),
    ],
)
def test_hrm_on_both_sides(thresholds, setting, name, goes, stays):
    assert replace(COSTLY, **setting | {name: goes}).passes(thresholds)
    assert not replace(COSTLY, **setting | {name: stays}).passes(thresholds)


RNG = np.random.default_rng(0)
CAUSES = RNG.standard_normal((4000, 3))
Y = (CAUSES.sum(axis=1) + RNG.standard_normal(4000)) / 2
NOISE, ODD = RNG.standard_normal(4000), RNG.random(4000) < 0.1


def objection(column, **criteria):
    rows = Rows(np.column_stack([CAUSES, column]))
    data, n_values = prepare(rows, Y[:, None], list("abcd"), 4000)
    return examine(data, n_values[1:], replace(CRITERIA, **criteria))[3][1]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (Y + 0.3 * NOISE, "no sign"),
        (Y + 0.3 * RNG.standard_t(8, 4000), "no sign"),
        (echo(Y, share=0.015), "outliers"),
        (Y + 0.3 * RNG.lognormal(0, 0.8, 4000), "skew"),
        (echo(Y) + 0.3 * Y**2, "curve"),
        (Y + 0.3 * NOISE * np.where(RNG.random(4000) < 0.5 * (Y > 0.5), 6, 1), "target varies"),
        (echo(Y) + 0.15 * CAUSES[:, 0], "tied to the other"),
        (echo(Y, share=0.7), "weak in most rows"),
        (np.where(ODD, 3, 1) * (Y + 0.3 * NOISE), "holds throughout"),
        (echo(Y, noise=0.01), "worth more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_passes_for_an_effect_is_cleared(column, reason):
    assert reason in objection(column)


@pytest.mark.parametrize(
    "criteria",
    [
        {"evidence": 5000},
        {"gain": 1},
        {"share": 0.15},
        {"minority": 0.05},
        {"strength": 0.1},
        {"price": 0.3},
        {"cost": 0.2},
    ],
    ids=str,
)
def test_an_effect_fails_a_stricter_criterion(criteria):
    assert objection(echo(Y)) is None and objection(echo(Y), **criteria)


def test_a_lone_heavy_tailed_cause_is_no_effect():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((3000, 3))
    X[:, 0] *= np.where(rng.random(3000) < 0.1, 6, 1)
    for noise in (0.5, 3, 15):
        y = X[:, :1] + noise * rng.standard_normal((3000, 1))
        data, n_values = prepare(Rows(X), y, list("abc"), 3000)
        assert examine(data, n_values[1:])[0][1]


def test_held_out_gains_on_both_sides():
    assert is_gain(np.array([-0.006, -0.006])) and not is_gain(np.array([-0.004, -0.004]))
    assert is_gain(np.array([-0.1, -0.04])) and not is_gain(np.array([-0.1, -0.035]))
    assert is_gain(np.array([-0.15, 0.1]), True) and not is_gain(np.array([-0.13, 0.1]), True)


def test_held_out_errors_match_the_rows():
    table, codes = correlated(300, 6), np.arange(300) % 3
    held = HeldOut(environment_moments(Rows(table), codes), 2, np.array([0, 1, 1, 2]), 300)

    def slow(columns):
        A, errors = np.column_stack([np.ones(300), table[:, columns]]), []
        for out in (codes == k for k in range(3)):
            residuals = table[out, :2] - A[out] @ np.linalg.lstsq(A[~out], table[~out, :2])[0]
            errors.append(np.log((residuals**2).sum() / out.sum()) / 2)
        return errors

    expected = np.array([slow([2, 3, 4, 5]), slow([3, 4, 5]), slow([2, 5])])
    assert_close(held._without_each(np.ones(3, bool), [0, 1], None), expected, 1e-6)
