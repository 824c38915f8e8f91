import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import stablefit as sf
from stablefit._solvers.offset_logistic import objective
from support import assert_close, finite_differences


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


def embeddings(n=2000, seed=0, agreement=0.95):
    """The class moves one column a little, and the context moves ten a lot."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    contexts = np.where(rng.random(n) < agreement, y, 1 - y)
    X = rng.standard_normal((n, 30))
    X[:, 0] += 1.5 * y
    X[:, 20:] += 2.5 * contexts[:, None]
    return X, y, contexts


@pytest.mark.parametrize("distance", [1, 2.5, 10])
def test_classes_that_dominate_the_style_are_not_removed(distance):
    X, y, _ = embeddings(agreement=0.5)
    X[:, :10] += distance * y[:, None]
    fitted = sf.ContextOffsets().fit(X, y)
    assert not fitted.report().is_shortcut and fitted.report().information < 0.05
    assert "No clear shortcut" in str(fitted.report())


def test_known_contexts_give_their_own_counts():
    _, y, contexts = styles()
    names = np.array(["x", "y", "z"])[contexts]
    fitted = sf.ContextOffsets().fit(np.zeros((900, 1)), y, contexts=names)
    np.testing.assert_allclose(fitted.offsets_, log_shares(contexts, y))
    assert np.array_equal(fitted.clusters_, names) and fitted.report().n_given == 900


@pytest.mark.parametrize(
    "hide",
    [
        lambda c, known: np.where(known, c, -1),
        lambda c, known: np.where(known, c, np.nan),
        lambda c, known: [str(v) if k else None for v, k in zip(c, known, strict=True)],
        lambda c, known: [str(v) if k else np.nan for v, k in zip(c, known, strict=True)],
        lambda c, known: np.ma.array(c, mask=~known),
        lambda c, known: pd.Series(c, dtype="Int64").where(known),
    ],
)
def test_unknown_contexts_are_predicted(hide):
    style, y, contexts = styles()
    fitted = sf.ContextOffsets().fit(style, y, contexts=hide(contexts, np.arange(900) < 30))
    assert np.array_equal(fitted.clusters_.astype(int), contexts) and fitted.report().n_given == 30
    assert np.abs(fitted.offsets_ - log_shares(contexts, y)).mean() < 0.1


@pytest.mark.parametrize(
    ("contexts", "message"),
    [([0, 1], r"shape \(3,\)"), ([1, -1, 1], "at least two"), ([None] * 3, "at least two")],
)
def test_bad_contexts(contexts, message):
    with pytest.raises(ValueError, match=message):
        sf.ContextOffsets().fit(np.eye(3), [0, 1, 0], contexts=contexts)


def test_the_report_and_its_plot():
    style, y, contexts = styles()
    labels = np.array(["$a$", "<b>", "_c"])[y]
    fitted = sf.ContextOffsets(n_clusters=3).fit(style, labels)
    report = fitted.report()
    assert np.array_equal(report.counts, pd.crosstab(fitted.clusters_, labels))
    for cluster, rows in report.examples.items():
        own = np.flatnonzero(fitted.clusters_ == cluster)
        distances = np.linalg.norm(style - style[own].mean(axis=0), axis=1)
        assert len(set(contexts[rows])) == 1 and distances[rows].max() < np.median(distances[own])
    assert report.is_shortcut and "&lt;b&gt;" in report._repr_html_()
    figure = sf.plot.contexts(fitted)
    widths = np.reshape([bar.get_width() for bar in figure.axes[0].patches], (3, 4)).T
    np.testing.assert_allclose(widths[1:], report.counts / report.counts.sum(1, keepdims=True))
    assert len(figure.legends[0].texts) == 3


class TestClassifier:
    def test_it_drops_the_shortcut(self):
        X, y, contexts = embeddings()
        X_new, y_new, _ = embeddings(seed=1, agreement=0.5)
        plain = LogisticRegression().fit(X, y).score(X_new, y_new)
        for options in ({}, {"contexts": contexts}, {"style": X[:, 20:]}):
            assert sf.ContextClassifier().fit(X, y, **options).score(X_new, y_new) > plain + 0.12

    @pytest.mark.parametrize("n_classes", [2, 3])
    def test_with_one_context_it_is_logistic_regression(self, n_classes):
        y = np.arange(300) % n_classes
        X = 1e3 * (embeddings(300)[0] + y[:, None] / 5) + 1e6
        model = sf.ContextClassifier(alpha=0.1).fit(X, y, contexts=np.zeros(300))
        scaled = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).mean())
        # scikit-learn gives two classes one set of coefficients, which halves their penalty.
        peer = LogisticRegression(C=(2 if n_classes == 2 else 1) / (0.1 * 300), tol=1e-9)
        assert_close(model.predict_proba(X), peer.fit(scaled, y).predict_proba(scaled), 1e-3)

    def test_its_gradient(self):
        rng = np.random.default_rng(0)
        X, offsets, at = rng.normal(size=(9, 2)), rng.normal(size=(9, 3)), rng.normal(size=9)
        problem = X, np.arange(9) % 3, offsets, 0.3
        expected = finite_differences(lambda x: objective(x, *problem)[0], at)
        assert_close(objective(at, *problem)[1], expected, 1e-6)

    def test_typical_rows_are_rows_of_the_input(self):
        X, y, contexts = embeddings(300)
        X[::2, 3] = np.nan
        model = sf.ContextClassifier(missing="drop").fit(X, y, contexts=contexts)
        assert model.report().examples[1] == (2 * np.flatnonzero(contexts[1::2])[:5] + 1).tolist()
