"""The table of evidence, and the checks that clear a column."""

import numpy as np
import pytest

from planted import echo
from stablefit._data.rows import Rows
from stablefit._solvers.evidence.effects import EFFECT, find_effects
from stablefit._solvers.evidence.environments import held_out_gain
from stablefit._solvers.evidence.held_out import HeldOut
from stablefit._solvers.evidence.link import correlation_test, correlation_test_along
from stablefit._solvers.evidence.standardised import prepare
from stablefit._solvers.evidence.table import Evidence, above, at_most
from stablefit._solvers.linear import environment_moments
from support import assert_close, correlated


def test_a_finding_needs_every_check_and_stops_at_the_first_failure():
    def checks():
        yield above("first", 2, 1)
        yield at_most("second", 2, 1)
        raise AssertionError("computed after a failure")

    evidence = Evidence()
    assert not evidence.judge([0, 1], "one", checks())
    assert evidence.judge([1], "other", [at_most("third", 1, 1)])
    assert [(c.test, c.name, c.passed) for c in evidence.of(1)] == [
        ("one", "first", True),
        ("one", "second", False),
        ("other", "third", True),
    ]
    assert evidence.deciding(0, "one").name == "second" and evidence.deciding(0, "other") is None


RNG = np.random.default_rng(0)
CAUSES = RNG.standard_normal((4000, 3))
Y = (CAUSES.sum(axis=1) + RNG.standard_normal(4000)) / 2
NOISE, ODD = RNG.standard_normal(4000), RNG.random(4000) < 0.1


def deciding_check(column):
    evidence = Evidence()
    rows = Rows(np.column_stack([CAUSES, column]))
    find_effects(prepare(rows, Y[:, None], list("abcd"), 4000), evidence)
    return evidence.deciding(3, EFFECT)


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (NOISE, "correlation"),
        (echo(Y) + 0.5 * CAUSES[:, 0], "tie"),
        (Y + 0.3 * NOISE, "evidence"),
        (Y + 0.3 * RNG.standard_t(8, 4000), "strength"),
        (Y + 0.3 * RNG.lognormal(0, 0.8, 4000), "intercepts"),
        (echo(Y) + 0.1 * Y**2, "curve"),
        (
            Y + 0.3 * NOISE * np.where(RNG.random(4000) < 0.5 * (Y > 0.5), 6, 1),
            "noise follows the target",
        ),
        (echo(Y, share=0.3) + 0.1 * CAUSES[:, 0], "weighted tie"),
        (echo(Y, share=0.7), "weak share"),
        (np.where(ODD, 3, 1) * (Y + 0.3 * NOISE), "strength"),
        (echo(Y, noise=0.001), "price"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_passes_for_an_effect_is_cleared(column, name):
    check = deciding_check(column)
    assert (check.name, check.passed) == (name, False)


def test_a_tie_to_the_small_difference_of_two_columns_is_found():
    """The sum that the first check looks at is nearly the two columns' mean, which hides it."""
    difference = np.random.default_rng(1).standard_normal(4000)
    twins = [CAUSES[:, 0] + 0.01 * difference, CAUSES[:, 0] - 0.01 * difference]
    rows = Rows(np.column_stack([*twins, CAUSES[:, 1:], echo(Y) + 0.3 * difference]))
    evidence = Evidence()
    assert not find_effects(prepare(rows, Y[:, None], list("abcde"), 4000), evidence)
    assert evidence.deciding(4, EFFECT).name == "joint tie"


def test_one_direction_is_at_most_the_whole_test_and_equals_it_along_the_best():
    rng = np.random.default_rng(2)
    rows = Rows(correlated(500, 6), rng.random(500))
    data = prepare(rows, rng.standard_normal((500, 1)), list("abcdef"), 500)
    values, others = data.rows.X[:, 1] + rng.standard_normal(500), np.arange(3, 8)
    whole = correlation_test(data, values, others)
    for direction in rng.standard_normal((20, 5)):
        assert (
            0 < correlation_test_along(data, values, others, direction).statistic < whole.statistic
        )

    terms = values[:, None] * (np.c_[np.ones(500), data.rows.X] @ data.given_targets[:, others])
    best = np.linalg.solve(terms.T * data.weights @ terms, data.weights @ terms)
    assert correlation_test_along(data, values, others, best) == pytest.approx(whole)
    assert correlation_test_along(data, values, others, np.zeros(5)) == (0, 5)


def test_an_effect_passes_every_check():
    assert deciding_check(echo(Y)).passed


def test_a_lone_heavy_tailed_cause_is_no_effect():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((3000, 3))
    X[:, 0] *= np.where(rng.random(3000) < 0.1, 6, 1)
    for noise in (0.5, 3, 15):
        y = X[:, :1] + noise * rng.standard_normal((3000, 1))
        assert not find_effects(prepare(Rows(X), y, list("abc"), 3000), Evidence())


def test_held_out_gains_on_both_sides():
    changes = [[-0.006, -0.006], [-0.004, -0.004], [-0.1, -0.04], [-0.1, -0.035]]
    assert [held_out_gain(np.array(pair)).passed for pair in changes] == [True, False, True, False]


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
    assert_close(held.without_each(np.ones(3, bool), [0, 1]), expected, 1e-6)
