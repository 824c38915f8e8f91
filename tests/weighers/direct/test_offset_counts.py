"""Offsets as smoothed log-frequencies, on styles whose clusters are plain."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stablefit as sf

STYLE, Y = np.c_[[0.0, 0, 0, 5, 5], np.ones(5)], [0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("options", "weights", "odds"),
    [
        ({}, None, [3 / 2, 1 / 3]),
        ({"smoothing": 0.5}, None, [2.5 / 1.5, 0.5 / 2.5]),
        ({"n_clusters": 1}, None, [3 / 4, 3 / 4]),
        ({}, [20, 0, 5, 5, 10], [3 / 1.5, 1 / 2.5]),  # the four with weight are scaled to mean 1
    ],
)
def test_offsets_are_smoothed_log_frequencies(options, weights, odds):
    offsets = sf.ContextOffsets(**options).fit(STYLE, Y, weights).offsets_
    first = np.repeat(np.divide(odds, np.add(odds, 1)), [3, 2])
    assert_allclose(np.exp(offsets), np.c_[first, 1 - first])


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_scale_of_the_style_does_not_matter(factor):
    offsets = sf.ContextOffsets().fit(STYLE * factor, Y).offsets_
    assert_allclose(np.exp(offsets[:, 0]), [0.6, 0.6, 0.6, 0.25, 0.25])


def test_a_constant_style_is_one_cluster():
    offsets = sf.ContextOffsets().fit(STYLE[:, 1:], np.array(Y, float)).offsets_
    assert_allclose(np.exp(offsets), [[3 / 7, 4 / 7]] * 5)


@pytest.mark.parametrize("shape", [(5,), (4, 2), (6, 2), (5, 0), (5, 1, 1)])
def test_a_style_has_a_row_for_each_label(shape):
    message = f"style must have shape (5, n_statistics), a row for each of y; got {shape}."
    with pytest.raises(ValueError, match=re.escape(message)):
        sf.ContextOffsets().fit(np.ones(shape), Y)


def test_fractions_are_not_classes():
    with pytest.raises(ValueError, match=r"y must hold classes; got 2\.5\.$"):
        sf.ContextOffsets().fit(STYLE, [0, 1, 2.5, 3, 3])


def test_no_number_of_clusters_is_refused():
    with pytest.raises(ValueError, match=r"n_clusters must be an integer of at least 1; got \[\]"):
        sf.ContextOffsets(n_clusters=[]).fit(STYLE, Y)


def test_with_a_clear_shortcut_the_clusterings_log_odds_are_averaged():
    style, y = np.repeat([0.0, 1.0], 100)[:, None], np.repeat([0, 1, 0, 1], [95, 5, 9, 91])
    offsets = sf.ContextOffsets(n_clusters=[1, 2]).fit(style, y).offsets_
    odds = np.sqrt(105 / 97 * np.array([96 / 6, 10 / 92]))
    assert_allclose(np.exp(offsets[:, 0] - offsets[:, 1]), np.repeat(odds, 100))
