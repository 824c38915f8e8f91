import re

import numpy as np

import stablefit as sf
from reference.decorrelation import correlation, ess
from support import assert_close, correlated


def test_nonlinear_dependence_falls_where_linear_weights_leave_it():
    X, _ = sf.datasets.make_nonlinear_shortcut(random_state=0)
    hidden = np.column_stack([np.cos(2 * X[:, 0]), X[:, 5]])
    left = {
        features: correlation(hidden, weigher.fit(X).weights_)[0, 1]
        for features in ("rff", "linear")
        for weigher in [sf.Decorrelator(features=features, min_ess=0.2, random_state=0)]
    }
    assert left["rff"] < 0.6 and left["linear"] > 0.8


def test_the_seed_decides_the_features(dtype):
    X = correlated(3000, 3, dtype)
    first, again, other = (
        sf.Decorrelator(features="rff", random_state=s).fit(X) for s in (0, 0, 1)
    )
    assert np.array_equal(first.weights_, again.weights_)
    assert np.array_equal(first.weigh(X), first.weights_)
    assert not np.array_equal(first.weights_, other.weights_)


def test_awkward_columns(dtype):
    X = correlated(500, 6, dtype)
    X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 0], 7, np.arange(500) < 2, 1e6 + np.sign(X[:, 0])
    weigher = sf.Decorrelator(features="rff", max_weight=5, random_state=0).fit(X)
    w, report = weigher.weights_, weigher.report()
    assert 0.5 <= ess(w) < 0.9 and w.max() <= 5 and w[:2].mean() > 0.5
    assert (report.not_separable, report.constant) == ([("x0", "x1")], ["x2"])


def test_sample_weight_counts_rows():
    X, counts = correlated(2000, 2), np.random.default_rng(0).integers(3, size=2000)
    fit = sf.Decorrelator(features="rff", min_ess=0.8, tol=1e-9, random_state=0).fit
    weighted = fit(X, sample_weight=counts).weights_
    assert_close(weighted.repeat(counts), fit(X.repeat(counts, axis=0)).weights_, 1e-6)


def test_the_report_shows_the_nonlinear_dependence():
    x, noise = np.random.default_rng(0).standard_normal((2, 2000))
    weigher = sf.Decorrelator(features="rff", random_state=0).fit(np.c_[x, x**2 + 0.3 * noise])
    before, after = re.findall(r"Fourier features: (.*) before, (.*) after", str(weigher.report()))[
        0
    ]
    assert float(after) < 0.75 * float(before)
