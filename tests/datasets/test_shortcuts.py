import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from stablefit.datasets import make_context_digits, make_nonlinear_shortcut


@pytest.mark.parametrize(("bias", "shift"), [(0.9, 0), (0.1, 0), (0.9, 5)])
def test_digits_contexts(bias, shift):
    images, labels, contexts = make_context_digits(bias=bias, shift=shift, random_state=0)
    assert images.shape == (1078, 3, 8, 8) and images.dtype == np.float32
    assert np.mean(contexts == (labels + shift) % 10) == pytest.approx(bias, abs=0.03)
    corners = images[:, :, 0, 0]
    assert NearestCentroid().fit(corners, contexts).score(corners, contexts) > 0.95


def test_digits_split_does_not_depend_on_the_seed():
    first, second = (make_context_digits("test", random_state=seed) for seed in (0, 1))
    assert len(first[1]) == 1797 - 1078
    assert np.array_equal(first[1], second[1]) and not np.array_equal(first[0], second[0])


@pytest.mark.parametrize(("bias", "tie"), [(0.9, 0.865), (0, 0)])
def test_the_shortcut_is_nonlinear(bias, tie):
    X, y = make_nonlinear_shortcut(20_000, bias=bias, random_state=0)
    assert np.corrcoef(np.cos(2 * X[:, 0]), X[:, 5])[0, 1] == pytest.approx(tie, abs=0.02)
    assert np.abs(np.corrcoef(X.T) - np.eye(8)).max() < 0.03
    assert y.mean() == pytest.approx(0.5, abs=0.03)
