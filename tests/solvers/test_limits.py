"""Each limit decides something: a case comes out right with it, and wrong without it."""

from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_iris

import stablefit as sf
from planted import one_bad_site, one_cause, sites, wages, with_effect
from stablefit._estimators import findings
from stablefit._solvers.evidence import leaks, limits, nonlinear_terms
from stablefit.datasets import make_anticausal, make_mixed_selection_bias, make_selection_bias

NONE = 10**9
CASES = {}


def without(**neutral):
    """Registers a case for each limit, with the value that switches that limit off."""

    def register(case):
        CASES.update({name: (case, value) for name, value in neutral.items()})
        return case

    return register


def unstable(*arguments, **options):
    return sf.diagnose(*arguments, **options).unstable


def dropped_by_hrm(X, y, environments=None):
    return np.flatnonzero(~sf.HRMRegressor().fit(X, y, environments).support_).tolist()


def calls(owner, name, run):
    """The arguments of each call of a function while `run` runs."""
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        run()
    return [call.args for call in spy.call_args_list]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, 1]).standard_normal(shape)


@without(LEVEL=0.999)
def an_effect_is_found():
    return unstable(*with_effect(n=500)) == [4]


@without(ROWS_PER_TERM=1)
def nothing_is_tested_on_a_few_rows():
    return not sf.diagnose(noise(20, 8), noise(20, seed=1)).tested


@without(LEAST_VALUES=2)
def a_rating_gets_no_mixture():
    X, y = with_effect()
    X[:, 4] = np.round(X[:, 4] / 3)
    return not any(check.test == "effect" for check in sf.diagnose(X, y).columns[4].checks)


@without(OUTLIER=NONE)
def one_wrong_target_hides_nothing():
    X, y = with_effect()
    return unstable(X, np.r_[1000, y[1:]]) == [4]


@without(MOST_COPIES=NONE)
def large_weights_hide_nothing():
    return unstable(*with_effect(n=500), sample_weight=np.full(500, 1000)) == [4]


@without(PLACEHOLDER_RATIO=NONE)
def a_code_for_missing_hides_nothing():
    X, y = with_effect()
    X[:200, 4] = -99
    return unstable(X, y) == [4]


@without(PLACEHOLDER_SHARE=0)
def a_few_ties_are_no_placeholder():
    X, y = with_effect(n=500)
    X[:3, 4] = X[0, 4]
    nearly = X + 1e-9 * noise(500, 5)
    shares = [sf.diagnose(table, y).columns[4].weak_share for table in (X, nearly)]
    return shares[0] == pytest.approx(shares[1], 1e-5)


@without(LEAST_EVIDENCE=-NONE)
def a_steady_effect_is_kept():
    return unstable(*with_effect(n=100, weak=0.3)) == []


@without(MOST_PRICE=NONE)
def a_near_copy_of_the_target_is_kept():
    X, y = with_effect(weak=1)
    X[:, 4] = y + (X[:, 4] - y) / 100
    return unstable(X, y) == []


@without(MOST_STRENGTH=1)
def a_link_that_holds_throughout_is_kept():
    X, y = with_effect(weak=0.3)
    X[:400, 4] *= 3
    return unstable(X, y) == []


@without(TOLERANCE=0)
def a_trivial_tie_hides_nothing():
    X, y = with_effect(n=30_000)
    X[:, 4] += 0.015 * X[:, 0]
    return unstable(X, y) == [4]


@without(TARGET_TOLERANCE=0)
def environments_may_differ_a_little_in_their_targets():
    X, y = with_effect(n=4000, weak=0.3)
    weak = noise(4000) + 0.1 * y > 0.9
    X[:, 4] += 3 * weak * noise(4000, seed=1)
    return unstable(X, y) == [4]


@without(COPY=2)
def a_copy_hides_nothing():
    X, y = with_effect(n=500)
    return unstable(X[:, [0, 1, 2, 3, 4, 4]], y) == [4, 5]


@without(MIN_ESS=1)
def a_stand_in_is_found():
    return unstable(*make_selection_bias(random_state=0)) == [9]


@without(SELECTION_Z=0)
def a_fall_by_chance_is_not_suspected():
    X = noise(300, 10)
    found = sf.diagnose(X, X[:, 0] + noise(300, seed=1))
    return all(finding.left_by_curves is None for finding in found.columns.values())


def partly_alike(shared, unshared):
    """Column 3 follows one product of the causes in the target, and not another."""
    X = noise(4000, 4)
    signal = X[:, :3].sum(axis=1) + shared * X[:, :3].prod(axis=1)
    X[:, 3] = signal + 1.5 * X[:, 3]
    return X, signal + unshared * X[:, 0] * X[:, 2] + 0.3 * noise(4000, seed=4)


@without(SIMILAR=0)
def a_column_that_is_only_like_the_target_is_kept():
    return unstable(*partly_alike(2, 1.4)) == []


@without(ROUGHLY_SIMILAR=0)
def a_column_that_is_unlike_the_classes_is_kept():
    X, y = partly_alike(1, 0)
    return unstable(X, y > 0) == []


@without(LEFT_BY_WEIGHTS=NONE)
def a_slight_fall_is_not_suspected():
    X = noise(5000, 3)
    found = sf.diagnose(X, X.sum(axis=1) + 0.03 * X[:, 0] ** 3 + 0.1 * noise(5000, seed=1))
    return found.columns[0].left_by_curves is None


@without(LEFT_BY_PRODUCTS=NONE)
def a_stand_in_that_is_also_a_cause_is_kept():
    X, y = make_selection_bias(random_state=0)
    return unstable(X, y + 0.25 * X[:, 9]) == []


def product_tables(n_rows, n_columns):
    X = noise(n_rows, n_columns)
    X[:, -1] += X[:, :3].prod(axis=1)
    y = X[:, :-1].sum(axis=1) + X[:, :3].prod(axis=1)
    return calls(nonlinear_terms, "_with_targets", lambda: sf.diagnose(X, y))


@without(MOST_FACTORS=NONE)
def the_products_are_few():
    return max(len(terms) for _, terms, _ in product_tables(4000, 15)) < 500


@without(MOST_PRODUCT_ROWS=NONE)
def the_products_are_of_a_sample():
    return max(len(X) for X, _, _ in product_tables(10_000, 4)) < 10_000


def dropped_for_one_site(n_rows, n_sites, slope):
    """Column 1 has an effect at one site only."""
    X, site = noise(n_rows, 2), np.arange(n_rows) % n_sites
    return unstable(X, X[:, 0] + slope * (site == 0) * X[:, 1] + noise(n_rows, seed=1), site)


@without(HELD_OUT_GAIN=0)
def a_small_gain_drops_nothing():
    return dropped_for_one_site(4000, 8, 0.6) == []


@without(HELD_OUT_Z=0)
def an_unsure_gain_drops_nothing():
    return dropped_for_one_site(500, 3, 1.2) == []


@without(REVERSAL_GAIN=NONE)
def a_reversed_flag_is_dropped():
    return unstable(*sites()) == ["flag"]


@without(WORST_GAIN=0)
def a_small_gain_in_the_worst_environment_is_not_mentioned():
    return sf.diagnose(*one_bad_site(n=4000, offset=1.42)).trade_off is None


@without(MOST_SEARCHED=NONE)
def a_wide_table_is_not_reweighted():
    X, site = noise(1500, 70), np.arange(1500) % 3
    y = X.sum(axis=1) + 3 * site * X[:, 0]
    return not calls(findings, "decorrelating_weights", lambda: sf.diagnose(X, y, site))


@without(PENALTY=0)
def hrm_drops_the_biased_column():
    return 9 in dropped_by_hrm(*make_mixed_selection_bias(n_test=1, random_state=0)[0])


@without(INSTABILITY_LEFT=NONE)
def hrm_keeps_what_does_not_explain_the_instability():
    X, y, site = one_bad_site()
    return dropped_by_hrm(X, y + 3 * (site == 5), site) == []


@without(USEFUL=NONE)
def hrm_takes_a_cause_back():
    (X, y, _), _ = make_anticausal(n_test=1, random_state=4)
    X[:, 9] += X[:, 0]
    return dropped_by_hrm(X, y) == [9]


@without(SAME_NOISE=NONE)
def hrm_takes_no_skew_for_a_change_of_slope():
    X, y = with_effect(weak=0.3)
    X[:400, 4] = y[:400] / 4 + 5 + 2 * noise(400)
    return dropped_by_hrm(X, y) == []


@without(MOST_STARTS=0)
def hrm_starts_from_single_columns():
    return dropped_by_hrm(*make_selection_bias(random_state=0)) == [9]


@without(LEAK=0)
def a_strong_cause_is_no_leak():
    return sf.diagnose(*one_cause()[:2]).leaks == []


@without(ONE_SIDED_LEAK=0)
def well_separated_species_are_no_leak():
    return sf.diagnose(*load_iris(return_X_y=True)).leaks == []


@without(FORMULA=0)
def a_close_fit_is_no_formula():
    X = noise(500, 2)
    return sf.diagnose(X, X.sum(axis=1) + 0.1 * noise(500, seed=1)).leaks == []


@without(SCREEN_ROWS=NONE)
def leaks_are_screened_on_a_sample():
    ((X, _),) = calls(leaks, "find_formulas", lambda: sf.diagnose(*wages()))
    return len(X) < 1000


def test_every_limit_has_a_case():
    assert set(CASES) == {name for name in vars(limits) if name.isupper()}


@pytest.mark.parametrize("name", CASES)
def test_a_case_goes_wrong_without_it(name, monkeypatch):
    case, neutral = CASES[name]
    assert case()
    monkeypatch.setattr(limits, name, neutral)
    assert not case()
