import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from support import assert_close, correlated, uneven_weights


def test_numpy_reproduces_the_figures_under_heavy_tailed_weights():
    X = np.exp(correlated(1000, 4))
    base = np.random.default_rng(0).pareto(1.0, 1000)
    weigher = sf.Decorrelator(min_ess=0.1).fit(X, sample_weight=base)
    report = weigher.report()
    for w, matrix, eigenvalue in [
        (base, report.correlation_before, report.min_eigenvalue_before),
        (base * weigher.weights_, report.correlation_after, report.min_eigenvalue_after),
    ]:
        cov = np.cov(X.T, aweights=w)
        expected = cov / np.sqrt(np.outer(cov.diagonal(), cov.diagonal()))
        assert_close(matrix, expected, 1e-10)
        assert np.abs(matrix).max() <= 1
        assert eigenvalue == pytest.approx(np.linalg.eigvalsh(expected)[0])
    assert report.ess == weigher.ess_
    assert (report.min_weight, report.max_weight) == (min(weigher.weights_), max(weigher.weights_))


def test_worst_pairs_are_named_and_skip_groups():
    frame = pd.DataFrame(correlated(500, 4), columns=list("abcd"))
    frame["b"] += 9 * frame["a"]
    frame["d"] += 3 * frame["c"]
    report = sf.Decorrelator(groups=[0, 0, 1, 2]).fit(frame).report()
    expected = ("c", "d", report.correlation_before[2, 3], report.correlation_after[2, 3])
    assert report.worst_pairs(1) == [expected]
    assert len(report.worst_pairs(99)) == 5
    assert f"{expected[3]:.3f}" in next(row for row in str(report).splitlines() if "c ~ d" in row)


def test_names_stay_text():
    X = correlated(50, 2)[:, [0, 0, 1]]
    frame = pd.DataFrame(X, columns=["<script>", "a&b", "\x1b[2J\n"])
    report = sf.Decorrelator().fit(frame).report()
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt; ~ a&amp;b" in report._repr_html_()
    assert "\x1b" not in str(report) and r"\x1b[2J\n" in str(report)


def test_it_says_when_little_was_done():
    X = np.random.default_rng(0).standard_normal((40, 200)) ** 3
    assert "did not cut the mean correlation" in str(
        sf.Decorrelator(features="linear").fit(X).report()
    )
    assert "no pair of columns" in str(sf.Decorrelator(groups=[0] * 200).fit(X).report())


def test_it_says_what_happened_to_the_population():
    X, base = correlated(2000, 3), uneven_weights(2000)
    frame = pd.DataFrame(X).add_prefix("x").assign(group=np.where(X[:, 0] > 0.6, "high", "low"))
    weigher = sf.Decorrelator(max_weight=2).fit(frame, sample_weight=base)
    report, columns, w = weigher.report(), pd.get_dummies(frame, dtype=float), weigher.weights_
    assert report.mean_before == pytest.approx(np.average(columns, 0, base))
    assert report.mean_after == pytest.approx(np.average(columns, 0, base * w))
    for share, bound in [(report.share_at_min, 0.05), (report.share_at_max, 2)]:
        assert (
            0 < share == pytest.approx(np.average(np.abs(w - bound) < 1e-4, None, base), abs=1e-3)
        )
    assert f"{report.share_at_min:.1%} of the rows" in str(report)
    assert f"{report.mean_after[3]:.4g}" in str(report)
    uniform = sf.Decorrelator(min_ess=1).fit(frame).report()
    assert uniform.share_at_min == uniform.share_at_max == 0
