"""The heterogeneity step: environments in which some columns follow the target differently.

The model for a set of columns is x | y ~ Σₖ πₖ N(aₖ + bₖy, diag vₖ). A component's log-density is a
quadratic form in u, and the M step needs only moments of u, so an EM step is one fused pass.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from stablefit._backend import _native
from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._utils.types import Array

MixturePass = Callable[[Array, Array | None, Array], tuple[Array, float]]

_VARIANCE_FLOOR = 1e-3
_MAX_STEPS = 60
_LEAST_GAIN = 1e-5  # of log-likelihood, for each row
_STEEP = 1e12  # turns a logistic function into a step


@dataclass(frozen=True)
class Data:
    rows: Rows  # (targets, columns): float64, column-major, standardised
    n_targets: int
    count: float  # the number of rows that evidence is measured in
    run_pass: MixturePass = _native.mixture_pass
    labels: bool = False  # whether the targets are indicators of classes

    @cached_property
    def moments(self) -> Array:
        return self.rows.moments()

    @cached_property
    def sample(self) -> Rows:
        return self.rows.sample()

    def thinned(self) -> "Data":
        """The same, or of very many rows a sample."""
        return (
            replace(self, rows=self.sample, count=min(self.count, SAMPLE_ROWS))
            if len(self.rows.X) > SAMPLE_ROWS
            else self
        )

    def split(self, X: Array, whole: Array, odds: Array) -> tuple[Array, float]:
        """Each component's part of the moments `whole`, and the mean of log(1 + Σ exp odds)."""
        parts, total = self.run_pass(X, self.rows.sample_weight, odds)
        parts /= self.rows.total
        return np.concatenate([parts, [whole - parts.sum(axis=0)]]), total / self.rows.total


@dataclass(frozen=True)
class Environments:
    evidence: float  # G: twice the gain in log-likelihood over one environment, less BIC's penalty
    gain: float  # that gain for each row, with no penalty
    odds: Array | None = None  # (K − 1, u, u), for latent ones: log-odds against the last


def view(data: Data, columns: Sequence[int], given: Sequence[int]) -> Array:
    """The matrix that takes u to (1, targets, columns), less the columns' regression on `given`."""
    lead, moments = list(range(1 + data.n_targets)), data.moments
    matrix = np.eye(len(moments))[:, [*lead, *columns]]
    if given:
        regressors = [*given, *lead]
        fit = np.linalg.lstsq(
            moments[np.ix_(regressors, regressors)], moments[np.ix_(regressors, columns)], 1e-10
        )
        matrix[given, len(lead) :] = -fit[0][: len(given)]
        matrix[:, len(lead) :] /= np.sqrt((matrix * (moments @ matrix)).sum(0)[len(lead) :] + 1e-6)
    return matrix


def components(parts: Array, lead: int) -> tuple[Array, Array]:
    """The M step: each component's residuals as linear maps of u, and its log-density as a form."""
    shares = np.maximum(parts[:, 0, 0], 1e-12)
    moments = parts / shares[:, None, None]
    fit = np.linalg.solve(moments[:, :lead, :lead] + 1e-9 * np.eye(lead), moments[:, :lead, lead:])
    identity = np.eye(parts.shape[1] - lead)
    residuals = np.concatenate([-fit, np.broadcast_to(identity, (len(fit), *identity.shape))], 1)
    variances = np.abs((residuals * (moments @ residuals)).sum(axis=1)) + _VARIANCE_FLOOR
    residuals /= np.sqrt(variances)[:, None]
    forms = -0.5 * residuals @ residuals.transpose(0, 2, 1)
    forms[:, 0, 0] += np.log(shares) - 0.5 * np.log(variances).sum(axis=1)
    return residuals, forms


def _evidence(
    data: Data, whole: Array, likelihood: float, n_environments: int
) -> tuple[float, float]:
    lead = 1 + data.n_targets
    gain = 2 * float(likelihood - (components(whole[None], lead)[1][0] * whole).sum())
    parameters = (n_environments - 1) * ((lead + 1) * (len(whole) - lead) + 1)
    return data.count * gain - parameters * float(np.log(data.count)), gain


def known(data: Data, parts: Array, matrix: Array) -> Environments:
    """The evidence that the view's columns differ between environments with these moments."""
    seen, shares = matrix.T @ parts @ matrix, parts[:, 0, 0]
    likelihood = (components(seen, 1 + data.n_targets)[1] * seen).sum() - shares @ np.log(shares)
    return Environments(*_evidence(data, seen.sum(axis=0), likelihood, len(parts)))


def latent(data: Data, matrix: Array, n_environments: int, thorough: bool = False) -> Environments:
    """Fit the mixture to the view's columns, from the best of two starts, or three if thorough."""
    lead, whole = 1 + data.n_targets, matrix.T @ data.moments @ matrix
    X = project(data.rows.X, matrix)
    best, best_odds = -np.inf, np.empty(0)
    for start in islice(_starts(data, matrix, whole, n_environments), 2 + thorough):
        parts = 0.9 * data.split(X, whole, start)[0] + 0.1 * whole / n_environments
        likelihood = -np.inf
        for _ in range(_MAX_STEPS):
            forms = components(parts, lead)[1]
            odds, previous = forms[:-1] - forms[-1], likelihood
            parts, likelihood = data.split(X, whole, odds)
            likelihood += (forms[-1] * whole).sum()
            if likelihood - previous < _LEAST_GAIN:
                break
        if likelihood > best + 1e-9:
            best, best_odds = likelihood, odds
    return Environments(
        *_evidence(data, whole, best, n_environments), matrix @ best_odds @ matrix.T
    )


def project(X: Array, matrix: Array) -> Array:
    linear = matrix[1:, 1:]
    if np.count_nonzero(linear) == linear.shape[1]:
        return X.T[linear.argmax(axis=0)].T
    return (linear.T @ X.T).T


def _starts(data: Data, matrix: Array, whole: Array, count: int) -> Iterator[Array]:
    """Hard splits, as steep log-odds: by the size of the residuals, by their slope on y, and
    with a minority whose slope runs against the others'."""
    residuals = components(whole[None], 1 + data.n_targets)[0][0]
    slope = np.outer(residuals[:, 0], np.eye(len(whole))[1])
    even = np.arange(1, count) / count
    sample = project(data.sample.X, matrix)
    against = np.outer(residuals[:, 0], residuals[:, 0] * (np.arange(len(whole)) <= data.n_targets))
    for form, levels in [
        (residuals @ residuals.T, 1 - 0.4 * even[::-1]),
        (slope + slope.T, even),
        (against + against.T, 1 - 0.2 * even[::-1]),
    ]:
        values = _native.row_scores(sample, None, form)
        sample_weight = data.sample.sample_weight
        cuts = (
            np.quantile(values, levels - 1e-9, weights=sample_weight, method="inverted_cdf") + 1e-8
        )
        # Component k scores k · value − (the first k cuts), so it wins just above the k-th.
        scores = np.arange(count)[:, None, None] * form
        scores[1:, 0, 0] -= np.cumsum(cuts)
        yield _STEEP * (scores[:-1] - scores[-1])
