import numpy as np
import pytest

from stablefit.datasets import make_selection_bias, make_selection_bias_environments


@pytest.mark.parametrize("structure", ["independent", "s_to_v", "v_to_s"])
@pytest.mark.parametrize("r", [2.5, -2.5])
def test_the_law_of_y_is_fixed_and_the_bias_follows_r(structure, r):
    X, y = make_selection_bias(3000, r=r, structure=structure, random_state=0)
    noise = y - X[:, :5] @ [1 / 3, -2 / 3, 1, -1 / 3, 2 / 3] - X[:, :3].prod(axis=1)
    assert X.shape == (3000, 10)
    assert noise.std() == pytest.approx(0.3, abs=0.015)
    assert np.sign(r) * np.corrcoef(X[:, -1], y)[0, 1] > 0.7


@pytest.mark.parametrize(
    ("structure", "same", "following"),
    [("independent", 0, 0), ("s_to_v", 0.576, 0.16 * 0.8), ("v_to_s", 0.2, 0.8)],
)
def test_structures(structure, same, following):
    X, _ = make_selection_bias(50_000, r=1, structure=structure, random_state=0)
    assert np.cov(X.T)[0, 5:7] == pytest.approx([same, following], abs=0.02)


def test_environments_are_seeded_and_apart_from_training():
    X, y, rates = make_selection_bias_environments(50, rates=[1.7, -3], random_state=0)
    assert rates.tolist() == [1.7] * 50 + [-3] * 50 and y.shape == (100,)
    assert np.array_equal(
        X, make_selection_bias_environments(50, rates=[1.7, -3], random_state=0)[0]
    )
    assert not np.isin(make_selection_bias(50, random_state=0)[0], X).any()


@pytest.mark.parametrize(
    "option",
    [{"r": 0.5}, {"n_features": 3}, {"n_samples": 0}, {"structure": "x"}, {"n_features": 200}],
)
def test_bad_or_hopeless_options_are_named(option):
    with pytest.raises(ValueError, match=rf"\b{next(iter(option))}\b"):
        make_selection_bias(**option, random_state=0)
