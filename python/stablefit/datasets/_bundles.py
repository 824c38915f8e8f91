"""Several treatments at once, chosen in view of the covariates."""

import numpy as np

from stablefit._utils.types import Array, RandomSource
from stablefit._utils.validation import check_number


def make_bundle_treatments(
    n_samples: int = 2000, *, confounding: float = 1.0, random_state: RandomSource = None
) -> tuple[Array, Array, Array]:
    """Four covariates, a bundle of twelve 0/1 treatments, and an outcome.

    Two latent tastes choose the bundle, and each follows one covariate. The outcome is the sum of
    the first six treatments over 3, plus x₀ − x₁ + x₀x₁ / 2, plus noise.

    Parameters
    ----------
    n_samples : int, default=2000
    confounding : float, default=1.0
        How strongly the tastes follow the covariates. 0 is a randomised trial.
    random_state : int, Generator or None

    Returns
    -------
    X : ndarray of shape (n_samples, 4)
    treatments : ndarray of shape (n_samples, 12)
    outcome : ndarray of shape (n_samples,)

    Examples
    --------
    >>> X, treatments, outcome = sf.datasets.make_bundle_treatments(500, random_state=0)
    >>> X.shape, treatments.shape, outcome.shape
    ((500, 4), (500, 12), (500,))
    """
    check_number(n_samples, "n_samples", 1, integer=True)
    check_number(confounding, "confounding", 0)
    rng = np.random.default_rng(random_state)
    X = rng.standard_normal((n_samples, 4))
    tastes = confounding * X[:, :2] + rng.standard_normal((n_samples, 2))
    tastes /= np.hypot(confounding, 1)
    utilities = 2 * np.tile(tastes, 6) + rng.logistic(size=(n_samples, 12))
    treatments = (utilities > 0).astype(np.float64)
    baseline = X[:, 0] - X[:, 1] + X[:, 0] * X[:, 1] / 2
    outcome = treatments[:, :6].sum(axis=1) / 3 + baseline + 0.3 * rng.standard_normal(n_samples)
    return X, treatments, outcome
