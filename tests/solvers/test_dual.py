import numpy as np
import pytest
from scipy.stats import rankdata

import stablefit as sf
from reference import dual as reference
from reference.decorrelation import pair_matrix
from stablefit._backend import _native
from stablefit._data.features import rough_maps, standardise
from stablefit._data.rows import Rows
from stablefit._solvers import wide
from stablefit._solvers.dual import Dual, Terms
from support import assert_close, correlated, finite_differences, uneven_weights


def some_pairs(p):
    half = np.random.default_rng(0).uniform(0.1, 1, (p, p))
    return {"groups": [0, *range(p - 1)], "pair_weights": half + half.T}


def test_gradient_matches_finite_differences():
    rows = Rows(correlated(200, 4), uneven_weights(200))
    features = rough_maps(rows)[1]
    mean, factor, correlation = standardise(rows.moments(features), list("abcd"))
    terms = Terms(pair_matrix(4, **some_pairs(4)), np.arange(1, 5), correlation)
    dual = Dual(rows, features.standardised(mean, factor), terms, 0.2, 1.8)
    x = np.random.default_rng(0).normal(0, 0.2, len(terms.means))
    expected = finite_differences(lambda at: dual.evaluate(at).value, x)
    assert_close(dual.evaluate(x).gradient, expected, 1e-7)
    origin, evaluated = dual.origin(), dual.evaluate(0 * x)
    assert_close(origin.gradient, evaluated.gradient, 1e-12)
    assert origin.value == pytest.approx(evaluated.value)


@pytest.mark.parametrize("shape", [(60, 4), (25, 14)], ids=["tall", "wide"])
@pytest.mark.parametrize("high", [None, 1.6])
def test_weights_solve_the_primal_problem(shape, high):
    X, pairs = correlated(*shape), some_pairs(shape[1])
    options = {"min_ess": 0.8, "min_weight": 0.2, "max_weight": high, "tol": 1e-8}
    fitted = sf.Decorrelator(features="linear", **options, **pairs).fit(X)
    P = pair_matrix(shape[1], **pairs)
    assert_close(fitted.weights_, reference.best_weights(X, P / P.max(), 0.8, 0.2, high), 1e-4)


def test_wide_and_tall_solvers_agree(monkeypatch):
    X, base = correlated(80, 40), uneven_weights(80)
    weigher = sf.Decorrelator(min_ess=0.7, tol=1e-8)
    newton = weigher.fit(X, sample_weight=base).weights_
    monkeypatch.setattr(wide, "cost_in_passes", lambda dual: np.inf)
    quasi_newton = weigher.fit(X, sample_weight=base).weights_
    assert not np.array_equal(newton, quasi_newton)
    assert_close(newton, quasi_newton, 1e-6)


def test_weights_do_not_depend_on_the_blocks(monkeypatch):
    X, base = correlated(1000, 5), uneven_weights(1000)
    whole = sf.Decorrelator(tol=1e-9).fit(X, sample_weight=base).weights_

    def uneven_blocks(self):
        return zip(np.split(self.X, [1, 300]), np.split(self.sample_weight, [1, 300]), strict=True)

    monkeypatch.setattr(Rows, "blocks", uneven_blocks)
    assert_close(sf.Decorrelator(tol=1e-9).fit(X, sample_weight=base).weights_, whole, 1e-7)


def test_a_rehearsal_on_a_sample_leaves_few_passes(dtype):
    X = correlated(120_000, 6, dtype)
    fitted = sf.Decorrelator(min_ess=0.7).fit(X)
    assert fitted.n_iter_ <= 12
    assert fitted.ess_ == pytest.approx(0.7, abs=1e-3)
    assert np.std(fitted.weights_ - sf.Decorrelator(min_ess=0.7, tol=1e-7).fit(X).weights_) < 1e-3


def test_on_very_many_rows_the_samples_hessian_saves_passes(monkeypatch):
    X = correlated(1_700_000, 6, np.float32)
    fitted = sf.Decorrelator(min_ess=0.5).fit(X)
    monkeypatch.setattr("stablefit._solvers.ess_search._hessian_pays", lambda dual: False)
    plain = sf.Decorrelator(min_ess=0.5).fit(X)
    assert fitted.n_iter_ < plain.n_iter_
    assert np.std(fitted.weights_ - plain.weights_) < 1e-3


def test_rank_features_follow_the_mid_ranks():
    rng = np.random.default_rng(0)
    heavy = rng.standard_cauchy(5000)
    X = np.column_stack([heavy, heavy * (rng.random(5000) < 0.4), rng.integers(7, size=5000)])
    z = _native.features(X, rough_maps(Rows(X))[1])
    error = z - rankdata(X, axis=0) / 5000
    assert np.ptp(error[:, :2], axis=0).max() < 0.03
    assert np.ptp(error[:, 2]) < 1e-12


def rare_levels(n, seed):
    rng = np.random.default_rng(seed)
    odds = np.where(rng.random(n) < 0.1, 5, 5 / 9)[:, None]
    return (rng.random((n, 20)) < odds * np.geomspace(0.02, 1e-4, 20)).astype(float)


@pytest.mark.parametrize("seed", range(4))
def test_rare_levels_need_few_passes(seed):
    X = rare_levels(98_000, seed)
    if seed % 2:
        X = np.hstack([X, X[:, :3] + correlated(len(X), 3)])
    assert sf.Decorrelator().fit(X.astype(np.float32) if seed > 1 else X).n_iter_ <= 200


def test_the_exact_hessian_matches_finite_differences():
    rows = Rows(correlated(200, 3), uneven_weights(200))
    features = rough_maps(rows)[1]
    mean, factor, correlation = standardise(rows.moments(features), list("abc"))
    terms = Terms(1 - np.eye(3), np.arange(1, 4), correlation)
    dual = Dual(rows, features.standardised(mean, factor), terms, 0.5, 1.4)
    old, x, direction = np.random.default_rng(0).normal(0, 0.2, (3, len(terms.means)))
    ahead, behind = (dual.evaluate(x + step * direction).gradient for step in (1e-7, -1e-7))
    hessian = dual.hessian_change(None, old) + dual.hessian_change(old, x)
    assert_close(hessian @ direction, (ahead - behind) / 2e-7, 1e-6)


def test_newton_runs_only_once_the_passes_have_cost_as_much(monkeypatch):
    X, started = correlated(1000, 100), []
    solve = wide.RowNewton.solve
    monkeypatch.setattr(wide.RowNewton, "solve", lambda *a: started.append(1) or solve(*a))
    assert sf.Decorrelator().fit(X).converged_ and not started
    assert sf.Decorrelator(min_ess=0.01).fit(X).converged_ and started


@pytest.mark.parametrize("kind", [sf.Decorrelator, sf.GlobalBalancer])
def test_a_level_that_the_sample_misses_is_still_decorrelated(kind):
    X = correlated(200_000, 2)
    drawn = Rows(np.arange(len(X), dtype=float)[:, None]).sample().X[:, 0].astype(int)
    unseen = np.setdiff1d(np.arange(len(X)), drawn)
    level = np.r_[unseen[X[unseen, 0] > 1][:30], unseen[X[unseen, 0] < -1][:10]]
    X[:, 1] = 5 - 2 * np.isin(np.arange(len(X)), level)
    weights = kind().fit(X).weights_
    assert np.average(X[level, 0] > 0, weights=weights[level]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("outlier", [99_999, -1e12, 150])
def test_an_outlier_does_not_set_the_scale_of_fourier_features(outlier):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(2000)
    X = np.column_stack([x, x**2 + rng.standard_normal(2000)])

    def left(table):
        weights = sf.Decorrelator(features="rff", random_state=0).fit(table).weights_
        cov = np.cov(x[1:] ** 2, X[1:, 1], aweights=weights[1:])
        return cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1])

    clean, X[0, 0] = left(X), outlier
    assert left(X) == pytest.approx(clean, abs=0.03) and clean < 0.4
