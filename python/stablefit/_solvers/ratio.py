"""Density ratios by classification: real rows against rows whose groups of columns were shuffled.

A row's fold is a hash of its values, and it is scored by the classifier that did not see that fold.
So cross-fitted weights are a function of the row, which can be streamed, sharded and saved.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logsumexp

from stablefit._backend import _native
from stablefit._data.features import RankMap
from stablefit._data.rows import Rows
from stablefit._solvers.ess_search import Limits
from stablefit._utils.types import Array, Estimator

_LEAST_DRAWS = 4096
_MOST_LOG_ODDS = 20.0


@dataclass(frozen=True)
class Encoder:
    """z ~ N(t @ slopes + intercepts, deviations²), with fixed draws of the noise for scoring."""

    slopes: Array
    intercepts: Array
    deviations: Array
    noise: Array

    def codes(self, bundles: Array, noise: Array | float) -> Array:
        return bundles @ self.slopes + self.intercepts + self.deviations * noise


@dataclass(frozen=True)
class RatioScore:
    """exp(strength · log w − level). An encoder takes the first columns, `features` the rest."""

    features: RankMap
    encoder: Encoder | None
    models: list[
        Array | Estimator
    ]  # for each fold: a quadratic form for the log-odds of real, or a classifier
    strength: float = 1.0
    level: float = 0.0

    def __call__(self, X: Array) -> Array:
        return np.exp(self.strength * self.log_weights(X) - self.level)

    def inputs(self, X: Array, noise: Array | float = 0.0) -> Array:
        split = X.shape[1] - len(self.features.knots)
        z = _native.features(X[:, split:].astype(np.float64), self.features)
        return (
            z if self.encoder is None else np.hstack([self.encoder.codes(X[:, :split], noise), z])
        )

    def log_weights(self, X: Array) -> Array:
        result, fold = np.empty(len(X)), row_hashes(X) % len(self.models)
        draws: Iterable[Array | float] = [0.0] if self.encoder is None else self.encoder.noise
        for number in np.unique(fold):
            own, model = X[fold == number], self.models[number]
            odds = [_log_odds(model, self.inputs(own, noise)) for noise in draws]
            result[fold == number] = math.log(len(odds)) - logsumexp(odds, axis=0)
        return result.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)


def _log_odds(model: Array | Estimator, z: Array) -> Array:
    if isinstance(model, np.ndarray):
        return _native.row_scores(z, None, model)
    if not hasattr(model, "predict_proba"):
        return model.decision_function(z)
    real = model.predict_proba(z)[:, 1].clip(0.005, 0.995)
    return np.log(real / (1 - real))


def row_hashes(X: Array) -> Array:
    """Equal for rows that are equal in float32. Saved weighers depend on these values."""
    with np.errstate(over="ignore"):
        bits = (X.astype(np.float32) + np.float32(0)).view(np.uint32)
    hashes = np.zeros(len(X), np.uint64)
    for column in bits.T:
        hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return (hashes >> np.uint64(1)).astype(np.int64)


def distinct_rows(sample: Rows) -> tuple[Array, Array]:
    """The rows and their shares, in a form that does not depend on order or on repeats."""
    sample_weight = np.ones(len(sample.X)) if sample.sample_weight is None else sample.sample_weight
    X, index = np.unique(sample.X[sample_weight > 0], axis=0, return_inverse=True)
    mass = np.bincount(index.ravel(), sample_weight[sample_weight > 0])
    return X, mass / mass.sum()


def _draw(shares: Array, count: int, rng: np.random.RandomState) -> Array:
    """Rows in proportion to their shares, as evenly as can be, in random order."""
    upper = np.cumsum(shares)
    picks = np.searchsorted(upper, (np.arange(count) + rng.uniform()) * (upper[-1] / count))
    return rng.permutation(picks.clip(max=len(shares) - 1))


def cross_fit(
    score: RatioScore,
    X: Array,
    shares: Array,
    groups: Array,
    folds: int,
    train: Callable[[Array, Array], Array | Estimator],
    rng: np.random.RandomState,
) -> RatioScore:
    """Fill in `score.models`. `train` takes inputs, and labels that are 1 for real rows."""
    hashes, count, models = row_hashes(X), max(len(X), _LEAST_DRAWS), []
    for fold in range(folds):
        mixed = np.empty((count, X.shape[1]), X.dtype)
        for group in np.unique(groups):
            mixed[:, groups == group] = X[:, groups == group][_draw(shares, count, rng)]
        # On discrete data a row turns up among the mixed ones too, and may be learned by heart.
        seen, times = np.unique(row_hashes(mixed), return_counts=True)
        usable = (hashes % folds != fold) | np.isin(hashes, seen[times > 1]) & (
            len(seen) < count / 2
        )
        real = X[_draw(shares * (usable | ~usable.any()), count, rng)]
        width = 0 if score.encoder is None else len(score.encoder.deviations)
        inputs = score.inputs(np.vstack([real, mixed]), rng.standard_normal((2 * count, width)))
        models.append(train(inputs, np.repeat([1, 0], count)))
    return replace(score, models=models)


def logistic_loss(form: Array, z: Array, labels: Array, ridge: float) -> tuple[float, Array]:
    """The mean log loss of the log-odds uᵀ form u, plus a ridge, and its gradient in `form`."""
    odds = _native.row_scores(z, None, (form + form.T) / 2)
    loss = np.logaddexp(0, np.where(labels, -odds, odds)).mean()
    gradient = _native.weighted_moments(z, (expit(odds) - labels) / len(z), None)
    penalised = form.copy()
    penalised[0, 0] = 0
    return loss + ridge / 2 * np.square(penalised).sum(), gradient + ridge * penalised


def ridge_for(X: Array) -> float:
    """It falls with the number of distinct rows, unless those are most of the rows that can be."""
    cells = sum(math.log(len(np.unique(column))) for column in X.T)
    return 20 / (max(len(X), _LEAST_DRAWS) if cells <= math.log(2 * len(X)) else len(X))


def fit_quadratic(z: Array, labels: Array, ridge: float, limits: Limits) -> tuple[Array, int, bool]:
    """Logistic regression on all products of two inputs: its form, steps and convergence."""
    size = z.shape[1] + 1

    def objective(flat: Array) -> tuple[float, Array]:
        loss, gradient = logistic_loss(flat.reshape(size, size), z, labels, ridge)
        return loss, gradient.ravel()

    options = {"maxiter": limits.max_iter, "gtol": max(limits.tol, 1e-8), "ftol": 0}
    result = minimize(
        objective, np.zeros(size * size), jac=True, method="L-BFGS-B", options=options
    )
    form = result.x.reshape(size, size)
    return (form + form.T) / 2, max(result.nit, 1), result.status != 1


def tempered(score: RatioScore, X: Array, shares: Array, limits: Limits) -> RatioScore:
    """Raise the weights to the highest power, up to 1, whose clipped values respect the floor."""
    logs = score.log_weights(X)

    def weights(strength: float, level: float) -> Array:
        return np.exp(strength * logs - level).clip(limits.low, limits.high)

    def level_for(strength: float) -> float:
        reach = _MOST_LOG_ODDS + 1
        return brentq(lambda level: shares @ weights(strength, level) - 1, -reach, 3 * reach)

    def excess(strength: float) -> float:
        return shares @ (weights(strength, level_for(strength)) - 1) ** 2 - limits.spread

    if limits.min_ess > 1 - 1e-12 or not limits.low + 1e-9 < 1 < limits.high - 1e-9:
        return replace(score, strength=0.0)
    strength = 1.0 if excess(1) <= 0 else brentq(excess, 0, 1)
    return replace(score, strength=strength, level=level_for(strength))
