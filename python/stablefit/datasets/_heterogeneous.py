"""The two simulations of HRM, whose training data pools environments of unequal size."""

from collections.abc import Sequence

import numpy as np

from stablefit._utils.types import Array, RandomSource
from stablefit._utils.validation import check_choice, check_number
from stablefit.datasets._selection import select_rows

Sample = tuple[Array, Array, Array]

_COEF = (0.5, -1, 1.5, -0.5, 1)
_TEST_RATES = (-3.0, -2.7, -2.3, -2.0, -1.7, 1.7, 2.0, 2.3, 2.7, 3.0)
# Solved back from the error of least squares in the published table.
_NOISE = np.array([0.2, 0.5, 1, 1.25, 1.55, 1.85, 2.15, 2.3, 2.35, 2.55])
_MEANS = np.array([(1, 1), (1, -1), (-1, 1), *[(-1, -1)] * 7])


def make_mixed_selection_bias(
    n_samples: int = 2000,
    n_features: int = 10,
    *,
    n_test: int = 2000,
    random_state: RandomSource = None,
) -> tuple[Sample, Sample]:
    """HRM's selection-bias simulation: `make_selection_bias`, with β = (0.5, −1, 1.5, −0.5, 1).

    95% of the `n_samples` training rows have r = 1.5, and the others r = −1.1. There are `n_test`
    test rows at each of r = ±1.7, ±2, ±2.3, ±2.7 and ±3.

    Returns
    -------
    train, test : tuple of (X, y, environments)
        A row's environment is its r.

    Examples
    --------
    >>> (X, y, rates), test = sf.datasets.make_mixed_selection_bias(n_test=100, random_state=0)
    >>> np.unique(rates, return_counts=True)
    (array([-1.1,  1.5]), array([ 100, 1900]))
    """
    check_number(n_samples, "n_samples", 20, integer=True)
    check_number(n_test, "n_test", 1, integer=True)
    rng = np.random.default_rng(random_state)

    def draw(sizes: Sequence[int], rates: Sequence[float]) -> Sample:
        samples = [
            select_rows(size, n_features, r, "independent", _COEF, rng)
            for size, r in zip(sizes, rates, strict=True)
        ]
        X, y = map(np.concatenate, zip(*samples, strict=True))
        return X, y, np.repeat(rates, sizes)

    train = draw([n_samples - n_samples // 20, n_samples // 20], [1.5, -1.1])
    return train, draw([n_test] * len(_TEST_RATES), _TEST_RATES)


def make_anticausal(
    n_samples: int = 1200,
    n_causes: int = 9,
    n_effects: int = 1,
    *,
    task: str = "regression",
    noise: float = 0.3,
    n_test: int = 2000,
    random_state: RandomSource = None,
) -> tuple[Sample, Sample]:
    """HRM's anti-causal simulation: some columns are effects of the target, with changing noise.

    The first `n_causes` columns are Φ ~ N(μₑ, I), and y = θ·Φ + 0.1Φ₁Φ₂Φ₃ + noise·ε. The last
    `n_effects` are Ψ = θ_ψ y + σₑε′. σₑ rises from 0.2 to 2.55 over ten environments. Training
    draws its `n_samples` rows from the first three, at 10:1:1. The test has `n_test` from each.
    The seed also draws θ ~ N(1, I) and θ_ψ ~ N(0.5, 0.1).

    With ``task="classification"`` the label is whether y is above its median in the first
    environment, and Ψ = ±1 + σₑε′.

    The constants are calibrated to the published error of least squares. They are not confirmed
    to be the authors' own.

    Returns
    -------
    train, test : tuple of (X, y, environments)
        Environments are numbered from 1 to 10.

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=0)
    >>> X.shape, np.bincount(environments)[1:]
    ((1200, 10), array([1000,  100,  100]))
    """
    check_number(n_samples, "n_samples", 12, integer=True)
    check_number(n_causes, "n_causes", 3, integer=True)
    check_number(n_effects, "n_effects", 1, integer=True)
    check_number(n_test, "n_test", 1, integer=True)
    check_number(noise, "noise", 0)
    check_choice(task, "task", ["regression", "classification"])
    rng = np.random.default_rng(random_state)
    theta, links = rng.normal(1, 1, n_causes), rng.normal(0.5, np.sqrt(0.1), n_effects)

    def draw(sizes: Sequence[int]) -> Sample:
        index = np.repeat(np.arange(len(sizes)), sizes)
        causes = rng.standard_normal((len(index), n_causes))
        causes[:, -2:] += _MEANS[index]
        signal = causes @ theta + 0.1 * causes[:, :3].prod(axis=1)
        y = signal + noise * rng.standard_normal(len(index))
        if task == "regression":
            echo = y[:, None] * links
        else:
            y = (y > theta[-2:].sum()).astype(np.int64)
            echo = 2 * y[:, None] - 1
        effects = echo + _NOISE[index, None] * rng.standard_normal((len(index), n_effects))
        return np.hstack([causes, effects]), y, index + 1

    minor = n_samples // 12
    return draw([n_samples - 2 * minor, minor, minor]), draw([n_test] * len(_NOISE))
