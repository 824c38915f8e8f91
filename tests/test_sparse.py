"""Sparse matrices and categories with many levels give what their dense forms give."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

import stablefit as sf
from reference import decorrelation as reference
from stablefit._data.schema import Schema
from support import TOLERANCE, assert_close, correlated, finite_differences, uneven_weights

FORMATS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix]


def counts(n=3000, p=12):
    X = np.maximum(correlated(n, p) - 2, 0).round(1)
    X[:, 3] = 1e6 + correlated(n, p)[:, 3]
    return X


@pytest.mark.parametrize("form", FORMATS)
def test_kernels(form, dtype):
    X, w = counts(400).astype(dtype), uneven_weights(400)
    half = np.random.default_rng(0).random((12, 12))
    pairs = {"groups": [0, *range(11)], "pair_weights": half + half.T}
    exact = X.astype(float)
    cov = np.cov(exact.T, aweights=w, bias=True)
    assert_close(sf.kernels.weighted_cov(form(X), w), cov, TOLERANCE[dtype])
    loss, grad = sf.kernels.decorrelation_loss_and_grad(form(X), w, **pairs)
    assert loss == pytest.approx((reference.pair_matrix(12, **pairs) * cov**2).sum(), rel=1e-5)
    assert grad.dtype == dtype
    assert_close(grad, sf.kernels.decorrelation_loss_and_grad(exact, w, **pairs)[1], 1e-4)


def test_the_gradient_matches_finite_differences():
    X, w = sparse.csr_array(counts(60)), uneven_weights(60)
    expected = finite_differences(lambda at: sf.kernels.decorrelation_loss(X, at), w, 1e-4)
    assert_close(sf.kernels.decorrelation_loss_and_grad(X, w)[1], expected, 1e-5)


def offset_in_a_tenth(n=3000):
    """The first column is 10⁶ + N(0, 1) in the rows that have weight, and 0 in the others."""
    X, has_weight = correlated(n, 3), np.arange(n) % 10 == 0
    X[:, 0] += 1e6
    return X * has_weight[:, None], uneven_weights(n) * has_weight


def test_an_offset_in_the_rows_with_weight(dtype):
    X, w = offset_in_a_tenth()
    X = X.astype(dtype)
    matrix = sparse.csr_array(X)
    assert_close(sf.kernels.weighted_cov(matrix, w), reference.cov(X, w), TOLERANCE[dtype])
    loss, grad = sf.kernels.decorrelation_loss_and_grad(matrix, w)
    assert_close(loss, reference.loss(X, w), TOLERANCE[dtype])
    assert_close(grad[w > 0], reference.gradients(X, w)[0][w > 0], TOLERANCE[dtype])


def test_fits_with_an_offset_in_the_rows_with_weight(dtype):
    X, w = offset_in_a_tenth()
    X, noise = X.astype(dtype), correlated(3000, 2, seed=3)
    cause = np.where(w > 0, X[:, 0] - 1e6, 0)
    treated = cause + 3 * noise[:, 0] > 0
    y = 2 * treated + 2.4 * cause

    def results(rows):
        balancer = sf.ConfounderBalancer().fit(rows, treated, sample_weight=w)
        weights = sf.Decorrelator(features="linear").fit(rows, sample_weight=w).weights_
        model = sf.DWRRegressor(min_ess=1).fit(rows, y, sample_weight=w)
        return balancer.effect(y), weights[w > 0], model.coef_, model.std_errors_

    found = results(sparse.csr_array(X))
    assert found[0] == pytest.approx(2, abs=0.02)
    for actual, expected in zip(found, results(X), strict=True):
        assert_close(actual, expected, 2e-3)


def test_bad_sparse_input_names_its_cause():
    X, w = counts(400), np.ones(400)
    with pytest.raises(ValueError, match="toarray"):
        sf.kernels.decorrelation_grad_x(sparse.csr_array(X), w)
    X[7, 5] = np.nan
    for call in (lambda m: sf.kernels.weighted_cov(m, w), sf.Decorrelator().fit):
        with pytest.raises(ValueError, match="NaN in column 5, row 7"):
            call(sparse.csr_array(X))
    X[7, 5] = 1e200
    with pytest.raises(ValueError, match="column 5"):
        sf.kernels.weighted_cov(sparse.csr_array(X), w)


@pytest.mark.parametrize(
    "weigher",
    [
        sf.Decorrelator(tol=1e-8, min_ess=0.8),
        sf.Decorrelator(tol=1e-8, min_ess=0.9, features="rff", n_frequencies=2, random_state=0),
        sf.Decorrelator(tol=1e-8, min_ess=0.8, missing="fill"),
        sf.GlobalBalancer(tol=1e-8, min_ess=0.8),
        sf.ConfounderBalancer(tol=1e-8, min_ess=0.95),
    ],
    ids=str,
)
def test_weighers(weigher):
    X, base = counts(), uneven_weights(3000) * (np.arange(3000) % 7 > 0)
    matrix, treated = sparse.csr_array(X), X[:, 3] + correlated(3000, 1, seed=3)[:, 0] > 1e6
    expected = weigher.fit(X, treated, base).weights_
    assert_close(weigher.fit(matrix, treated, base).weights_, expected, 1e-5)
    assert_close(
        weigher.weigh(matrix[:50], treated[:50]), weigher.weigh(X[:50], treated[:50]), 1e-8
    )
    assert np.array_equal(matrix.toarray(), X)


@pytest.mark.parametrize("model", [sf.DWRRegressor(), sf.DWRClassifier()], ids=str)
def test_models(model):
    X = counts()
    y = (X[:, 0] + X[:, 3] + correlated(3000, 1, seed=3)[:, 0] > 1e6) * 1.0
    model.set_params(tol=1e-8, min_ess=0.8).fit(X, y)
    coef, errors, score = model.coef_, model.std_errors_, model.score(X, y)
    model.fit(sparse.csr_array(X), y)
    assert_close(model.coef_, coef, 1e-3)
    assert_close(model.std_errors_, errors, 1e-3)
    assert model.score(sparse.csr_array(X), y) == pytest.approx(score, abs=1e-3)


def test_reweighted_passes_the_matrix_on():
    X = sparse.csr_array(counts()[:, 4:])
    assert sf.Reweighted(Ridge()).fit(X, X[:, [0]].toarray()[:, 0]).predict(X).shape == (3000,)


def test_a_sparse_matrix_is_never_made_dense():
    X = sparse.random_array((200_000, 200), density=0.01, format="csr", random_state=0)
    tracemalloc.start()
    sf.DWRRegressor(min_ess=0.99, tol=1e-2).fit(X, X @ np.ones(200)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.25 * 8 * np.prod(X.shape)


@pytest.mark.filterwarnings("ignore::stablefit.exceptions.UnseenLevelWarning")
@pytest.mark.parametrize("kind", [sf.Decorrelator, sf.SRDO, sf.DWRRegressor, sf.StableRegressor])
def test_codes_give_what_one_hot_columns_give(kind, monkeypatch):
    X = correlated(2500, 4)
    shop = pd.Categorical(np.maximum(X[:, 0] * 25 + 10 * X[:, 3], -10).round().astype(int) // 2)
    frame = pd.DataFrame(X[:, :3]).add_prefix("x").assign(shop=shop)
    new = frame[:20].assign(shop=pd.Categorical([999, *shop[1:20]]))
    options = (
        {"tol": 1e-7, "min_ess": 0.8, "random_state": 0} if kind().get_params().get("tol") else {}
    )

    def results():
        fitted = kind(**options).fit(frame, X[:, 3])
        output = fitted.weigh(new) if hasattr(fitted, "weigh") else fitted.predict(new)
        return fitted._schema.dense_columns.sum(), np.r_[fitted.weights_, output]

    stored, from_codes = results()
    monkeypatch.setattr(Schema, "dense_columns", property(lambda s: np.ones(len(s.sources), bool)))
    width, expected = results()
    assert stored == 4 and width > 60
    assert_close(from_codes, expected, 1e-4)
