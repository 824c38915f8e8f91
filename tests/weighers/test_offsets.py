import pickle

import numpy as np
import pytest
from sklearn.base import clone

import stablefit as sf


def styles(n=900, seed=0):
    """Three contexts far apart in style. Each class has 80% of its rows in its own."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n)
    contexts = np.where(rng.random(n) < 0.7, y, rng.integers(3, size=n))
    return 8 * np.eye(3)[contexts].repeat(4, axis=1) + rng.standard_normal((n, 12)), y, contexts


def log_shares(contexts, y, weights=1, smoothing=1):
    counts = np.full((3, 3), float(smoothing))
    np.add.at(counts, (contexts, y), weights)
    return np.log(counts / counts.sum(axis=1, keepdims=True))[contexts]


def test_offsets_are_the_class_shares_in_each_context():
    style, y, contexts = styles()
    fitted = sf.ContextOffsets(n_clusters=3, smoothing=2).fit(style, np.array(list("abc"))[y])
    np.testing.assert_allclose(fitted.offsets_, log_shares(contexts, y, smoothing=2))
    assert fitted.classes_.tolist() == ["a", "b", "c"]
    default = sf.ContextOffsets().fit(style, y).offsets_
    assert np.abs(default - log_shares(contexts, y)).mean() < 0.2
    np.testing.assert_allclose(np.exp(default).sum(axis=1), 1)


def test_weights_count_at_any_scale():
    style, y, contexts = styles()
    weights = 1.0 + y
    offsets = sf.ContextOffsets(n_clusters=3).fit(style, y, 1e300 * weights).offsets_
    np.testing.assert_allclose(offsets, log_shares(contexts, y, weights / weights.mean()))


def test_units_and_constant_columns_do_not_matter():
    style, y, _ = styles()
    fitted = sf.ContextOffsets().fit(style, y)
    moved = np.column_stack([style * np.logspace(-200, 200, 12), np.full(len(y), 0.1)])
    np.testing.assert_allclose(clone(fitted).fit(moved, y).offsets_, fitted.offsets_, atol=1e-9)
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).offsets_, fitted.offsets_)


@pytest.mark.parametrize(
    ("style", "y", "shares"),
    [
        ([[1.0]], [5], [[1]]),
        ([[0.0], [1]], [0, 1], [[2 / 3, 1 / 3], [1 / 3, 2 / 3]]),
        (np.ones((4, 3)), [0, 0, 0, 1], [[2 / 3, 1 / 3]] * 4),
    ],
)
def test_fewer_distinct_rows_than_clusters(style, y, shares):
    np.testing.assert_allclose(np.exp(sf.ContextOffsets().fit(style, y).offsets_), shares)


@pytest.mark.parametrize(
    ("options", "style", "y", "message"),
    [
        ({}, [[0.0], [np.nan]], [0, 1], "NaN in column 0, row 1"),
        ({}, [0.0, 1], [0, 1], r"shape \(2, n_statistics\)"),
        ({}, [[0.0], [1]], [0, 1, 1], r"shape \(3, n_statistics\)"),
        ({}, [[0.0], [1]], [0, 0.5], "must hold classes"),
        ({}, [[0.0], [1]], ["a", None], "missing label in row 1"),
        ({"n_clusters": []}, [[0.0], [1]], [0, 1], "n_clusters"),
        ({"n_clusters": (4, 0)}, [[0.0], [1]], [0, 1], "n_clusters"),
        ({"smoothing": 0}, [[0.0], [1]], [0, 1], "smoothing"),
        ({"n_components": 0}, [[0.0], [1]], [0, 1], "n_components"),
    ],
)
def test_bad_input(options, style, y, message):
    with pytest.raises(ValueError, match=message):
        sf.ContextOffsets(**options).fit(style, y)
