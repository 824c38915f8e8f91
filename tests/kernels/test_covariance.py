"""`weighted_cov` with ddof, a second matrix and batch axes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from layouts import LAYOUTS
from reference import decorrelation as reference
from stablefit.kernels import weighted_cov
from support import TOLERANCE, assert_close, correlated, uneven_weights


@pytest.mark.parametrize("ddof", [0, 1, 2])
@pytest.mark.parametrize("shape", [(50, 4), (50, 210)], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_ddof_is_numpys(shape, ddof, form):
    X, w = correlated(*shape), uneven_weights(50)
    assert_close(weighted_cov(form(X), w, ddof=ddof), np.cov(X.T, aweights=w, ddof=ddof), 1e-12)
    assert_close(weighted_cov(form(X), ddof=ddof), np.cov(X.T, ddof=ddof), 1e-12)


@pytest.mark.parametrize("layout", ["C", "F", "column steps", "rows reversed"])
@pytest.mark.parametrize(
    ("n", "p", "q"), [(2, 1, 1), (33, 7, 1), (1301, 5, 70), (300, 530, 19), (4200, 3, 260)]
)
def test_cross_covariance(simd, dtype, layout, n, p, q):
    both = correlated(n, p + q, dtype)
    both[:, 0] = 1e6 + np.sign(both[:, -1]) + np.arange(n) % 2
    both, w = LAYOUTS[layout](both), uneven_weights(n, dtype)
    expected = reference.cov(both, w)[:p, p:]
    assert_close(weighted_cov(both[:, :p], w, Y=both[:, p:]), expected, TOLERANCE[dtype])


@pytest.mark.parametrize("forms", [(sparse.csr_array, np.asarray), (np.asarray, sparse.coo_array)])
def test_cross_covariance_of_sparse_and_dense(forms):
    both, w = np.maximum(correlated(200, 7) - 2, 0), uneven_weights(200)
    actual = weighted_cov(forms[0](both[:, :3]), w, Y=forms[1](both[:, 3:]), ddof=1)
    assert_close(actual, np.cov(both.T, aweights=w)[:3, 3:], 1e-12)


@pytest.mark.parametrize("weights", ["none", "shared", "own"])
@pytest.mark.parametrize("shape", [(2, 35, 40, 22), (3, 1100, 5), (2, 9, 205), (1, 5, 1)], ids=str)
def test_a_batch_is_each_of_its_matrices(simd, dtype, shape, weights):
    n, p = shape[-2:]
    X = correlated(np.prod(shape[:-1]), p, dtype).reshape(shape)
    own = uneven_weights(X.size // p, dtype).reshape(shape[:-1])
    w = {"none": None, "shared": own.reshape(-1, n)[0], "own": own}[weights]
    each = np.broadcast_to(1.0 if w is None else w, own.shape)
    actual, cross = weighted_cov(X, w, ddof=1), weighted_cov(X, w, Y=X[..., :1], ddof=1)
    assert actual.shape == (*shape[:-2], p, p)
    for index in np.ndindex(shape[:-2]):
        expected = np.atleast_2d(np.cov(X[index].T.astype(float), aweights=each[index]))
        assert_close(actual[index], expected, TOLERANCE[dtype])
        assert_close(cross[index], expected[:, :1], TOLERANCE[dtype])


def test_awkward_matrices_in_a_batch(simd):
    X, w = correlated(5 * 64, 3, np.float32).reshape(5, 64, 3), np.ones((5, 64))
    X[0] *= 1e-25
    X[1] *= 1e25
    X[2, :, 1] = 0.1
    X[3, ::8] += 1e5
    w[3, ::8] = 0
    X[4] += 1e6
    actual = weighted_cov(X, w)
    for matrix, rows, weights in zip(actual, X, w, strict=True):
        assert_close(matrix, reference.cov(rows, weights), 1e-4)
    assert not actual[2, 1].any()


def test_results_do_not_depend_on_threads(dtype):
    X = correlated(40_000, 20, dtype)

    def everything(threads):
        with threadpool_limits(threads, "openmp"):
            wide, batch = X.reshape(800, 1000), X.reshape(200, 200, 20)
            results = weighted_cov(batch), weighted_cov(batch, Y=batch), weighted_cov(wide, Y=wide)
            return [result.tobytes() for result in results]

    assert everything(1) == everything(2) == everything(5)


def spoiled(shape, at, value=np.nan):
    array = np.ones(shape)
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (spoiled((2, 3, 4, 5), (1, 2, 3, 4)), {}, r"X\[1, 2\] contains NaN in column 4, row 3"),
        (np.eye(3), {"Y": spoiled((3, 2), (2, 1), np.inf)}, "Y contains infinity in column 1"),
        (np.eye(3), {"Y": pd.DataFrame({"z": [1, np.nan, 2]})}, "Y contains NaN in column 'z'"),
        (sparse.eye_array(3), {"Y": spoiled((3, 2), (2, 1))}, "Y contains NaN in column 1, row 2"),
        (np.eye(3) * 1e150, {"Y": np.eye(3) * 1e200}, "overflows.*rescale Y"),
        (np.eye(3), {"Y": np.eye(2)}, r"Y must have the shape of X, \(3, 3\)"),
        (np.eye(3), {"Y": np.ones(3)}, "Y must have the shape of X"),
        (np.ones((1, 20_000)), {"Y": np.ones((1, 20_000))}, "the limit is 16,384"),
        (np.ones((2, 3, 4)), {"w": np.ones((3, 2))}, r"w must have shape \(3,\) or \(2, 3\)"),
        (np.ones((2, 3, 4)), {"w": spoiled((2, 3), (1, 2), -1)}, r"w\[1\] is negative in row 2"),
        (np.ones((2, 3, 4)), {"w": spoiled((2, 3), 1, 0)}, r"w\[1\] is zero in every row"),
        (np.ones((0, 3, 4)), {}, "at least one row"),
        (np.eye(3), {"ddof": 3}, "no degrees of freedom"),
        (np.eye(3), {"w": [0, 7, 0], "ddof": 1}, "effective number of rows is 1"),
        (np.eye(3), {"ddof": -1}, "ddof must be a number of at least 0"),
    ],
)
def test_bad_input_names_its_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        weighted_cov(X, **options)
