import numpy as np
import pytest

from stablefit.datasets import make_anticausal, make_mixed_selection_bias


def test_mixed_selection_bias():
    (X, y, rates), test = make_mixed_selection_bias(n_test=10, random_state=0)
    assert [array.tolist() for array in np.unique(rates, return_counts=True)] == [
        [-1.1, 1.5],
        [100, 1900],
    ]
    noise = y - X[:, :5] @ [0.5, -1, 1.5, -0.5, 1] - X[:, :3].prod(axis=1)
    assert noise.std() == pytest.approx(0.3, abs=0.015)
    assert np.corrcoef(X[:1900, 9], y[:1900])[0, 1] > 0.7 and test[0].shape == (100, 10)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_only_the_effects_noise_and_two_means_change(task):
    train, (X, y, environments) = make_anticausal(task=task, n_test=5000, random_state=0)
    assert np.bincount(train[2]).tolist() == [0, 1000, 100, 100]
    for number, deviation, means in [(1, 0.2, [1, 1]), (3, 1, [-1, 1]), (10, 2.55, [-1, -1])]:
        rows = environments == number
        noise = X[rows, 9] - np.polyval(np.polyfit(y[rows], X[rows, 9], 1), y[rows])
        assert noise.std() == pytest.approx(deviation, rel=0.04)
        assert X[rows, 7:9].mean(axis=0) == pytest.approx(means, abs=0.05)
