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

_RIDGE = 1e-9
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
        last = whole - (parts if len(parts) == 1 else parts.sum(axis=0, keepdims=True))
        return np.concatenate((parts, last)), total / self.rows.total


@dataclass(frozen=True)
class Environments:
    evidence: float  # G: twice the gain in log-likelihood over one environment, less BIC's penalty
    gain: float  # that gain for each row, with no penalty
    odds: Array | None = None  # (K − 1, u, u), for latent ones: log-odds against the last
    seen_odds: Array | None = None  # the same on the view: (1, targets, its columns)


def view(data: Data, columns: Sequence[int], given: Sequence[int]) -> Array:
    """The matrix that takes u to (1, targets, columns), less the columns' regression on `given`."""
    lead, moments = list(range(1 + data.n_targets)), data.moments
    matrix = np.eye(len(moments))[:, [*lead, *columns]]
    if given:
        regressors = [*given, *lead]
        rows = moments[regressors]
        fit = np.linalg.solve(rows[:, regressors] + _RIDGE * np.eye(len(rows)), rows[:, columns])
        matrix[given, len(lead) :] = -fit[: len(given)]
        matrix[:, len(lead) :] /= np.sqrt((matrix * (moments @ matrix)).sum(0)[len(lead) :] + 1e-6)
    return matrix


def _evidence(
    data: Data, whole: Array, likelihood: float, n_environments: int
) -> tuple[float, float]:
    lead = 1 + data.n_targets
    gain = 2 * float(likelihood - (_native.components(whole[None], lead)[1][0] * whole).sum())
    parameters = (n_environments - 1) * ((lead + 1) * (len(whole) - lead) + 1)
    return data.count * gain - parameters * float(np.log(data.count)), gain


def known(data: Data, parts: Array, matrix: Array) -> Environments:
    """The evidence that the view's columns differ between environments with these moments."""
    seen, shares = matrix.T @ parts @ matrix, parts[:, 0, 0]
    likelihood = (_native.components(seen, 1 + data.n_targets)[1] * seen).sum() - shares @ np.log(
        shares
    )
    return Environments(*_evidence(data, seen.sum(axis=0), likelihood, len(parts)))


def latent(data: Data, matrix: Array, n_environments: int, starts: int | Array = 2) -> Environments:
    """Fit the mixture to the view's columns, from the best of up to three starts, or from odds."""
    lead, whole = 1 + data.n_targets, matrix.T @ data.moments @ matrix
    X = project(data.rows.X, matrix)
    best, best_odds = -np.inf, np.empty(0)
    tried = _starts(data, X, matrix, whole, n_environments)
    for start in islice(tried, starts) if isinstance(starts, int) else [starts]:
        parts = 0.9 * data.split(X, whole, start)[0] + 0.1 * whole / n_environments
        likelihood = -np.inf
        for _ in range(_MAX_STEPS):
            forms = _native.components(parts, lead)[1]
            odds, previous = forms[:-1] - forms[-1], likelihood
            parts, likelihood = data.split(X, whole, odds)
            likelihood += float(np.vdot(forms[-1], whole))
            if likelihood - previous < _LEAST_GAIN:
                break
        if likelihood > best + 1e-9:
            best, best_odds = likelihood, odds
    return Environments(
        *_evidence(data, whole, best, n_environments), matrix @ best_odds @ matrix.T, best_odds
    )


def project(X: Array, matrix: Array) -> Array:
    linear = matrix[1:, 1:]
    if np.count_nonzero(linear) == linear.shape[1]:
        return X.T[linear.argmax(axis=0)].T
    return (linear.T @ X.T).T


def _quantiles(values: Array, levels: Array, weights: Array | None) -> Array:
    if weights is not None:
        return np.quantile(values, levels, weights=weights, method="inverted_cdf")
    places = np.ceil(levels * len(values)).astype(np.intp) - 1
    return np.partition(values, places)[places]  # the same, in a quarter of the time


def _starts(data: Data, X: Array, matrix: Array, whole: Array, count: int) -> Iterator[Array]:
    """Hard splits, as steep log-odds: by the size of the residuals, by their slope on y, and
    with a minority whose slope runs against the others'."""
    residuals = _native.components(whole[None], 1 + data.n_targets)[0][0]
    slope = np.outer(residuals[:, 0], np.eye(len(whole))[1])
    even = np.arange(1, count) / count
    sample = X if len(X) <= SAMPLE_ROWS else project(data.sample.X, matrix)
    against = np.outer(residuals[:, 0], residuals[:, 0] * (np.arange(len(whole)) <= data.n_targets))
    for form, levels in [
        (residuals @ residuals.T, 1 - 0.4 * even[::-1]),
        (slope + slope.T, even),
        (against + against.T, 1 - 0.2 * even[::-1]),
    ]:
        values = _native.row_scores(sample, None, form)
        cuts = _quantiles(values, levels - 1e-9, data.sample.sample_weight) + 1e-8
        # Component k scores k · value − (the first k cuts), so it wins just above the k-th.
        scores = np.arange(count)[:, None, None] * form
        scores[1:, 0, 0] -= np.cumsum(cuts)
        yield _STEEP * (scores[:-1] - scores[-1])
