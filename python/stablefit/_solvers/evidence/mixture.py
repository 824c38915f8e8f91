"""The heterogeneity step: environments in which some columns follow the target differently.

The model for a set of columns is x | y ~ Σₖ πₖ N(aₖ + bₖy, diag vₖ). A component's log-density is a
quadratic form in u, and the M step needs only moments of u, so an EM step is one fused pass.
The steps from one start run in `_native.fit_mixture`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from stablefit._backend import _native
from stablefit._data.rows import SAMPLE_ROWS, Rows
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._utils.types import Array

_RIDGE = 1e-9
_MAX_STEPS = 60
_LEAST_GAIN = 1e-5  # of log-likelihood, for each row
_STEEP = 1e12  # turns a logistic function into a step


@dataclass(frozen=True)
class Environments:
    """How much better some columns fit with a link for each environment than with one for all."""

    evidence: float  # G: twice the gain in log-likelihood over one environment, less BIC's penalty
    gain: float  # that gain for each row, with no penalty
    # For latent environments, each one's log-odds against the last, as K − 1 quadratic forms in u.
    odds: Array | None = None
    view_odds: Array | None = None  # the same, as forms in the variables of the `View`


@dataclass(frozen=True)
class View:
    """The rows in the variables of a mixture: 1, the regressors, and what is regressed on those."""

    data: StandardisedRows
    matrix: Array  # each variable as a column, which is a linear map of u
    lead: int  # how many variables are regressed on, with the 1

    @cached_property
    def table(self) -> Array:
        """The variables but the 1, for each row."""
        return _native.combine_columns(self.data.rows.X, self.matrix[:, 1:])

    @cached_property
    def sample(self) -> Rows:
        rows = Rows(self.table, self.data.rows.sample_weight)
        return rows if len(self.table) <= SAMPLE_ROWS else rows.sample()

    @cached_property
    def moments(self) -> Array:
        return self.matrix.T @ self.data.moments @ self.matrix


def view(data: StandardisedRows, columns: Sequence[int], given: Sequence[int]) -> View:
    """The view of (1, targets, `columns`).

    With `given`, each column is regressed on those columns and the targets together. What the
    `given` ones contribute is subtracted, and the remainder is standardised again.
    """
    leading, moments = list(range(1 + data.n_targets)), data.moments
    matrix = data.basis([*leading, *columns])
    if given:
        first, regressors = len(leading), [*given, *leading]
        cross = moments[regressors]
        gram = cross[:, regressors] + _RIDGE * np.eye(len(cross))
        matrix[given, first:] = -np.linalg.solve(gram, cross[:, columns])[: len(given)]
        matrix[:, first:] /= np.sqrt((matrix * (moments @ matrix)).sum(0)[first:] + 1e-6)
    return View(data, matrix, len(leading))


def column_view(data: StandardisedRows, column: int, given: Sequence[int] = ()) -> View:
    """The view of one column, with one target.

    With more than two classes, that target is the column's own mean in the row's class.
    """
    whole = view(data, [column], given)
    if data.n_targets == 1:
        return whole
    moments, lead = whole.moments, whole.lead
    coef = np.linalg.solve(moments[1:lead, 1:lead] + _RIDGE * np.eye(lead - 1), moments[1:lead, -1])
    class_means = whole.matrix[:, 1:lead] @ coef / np.sqrt(abs(coef @ moments[1:lead, -1]) + _RIDGE)
    return View(data, np.column_stack([whole.matrix[:, 0], class_means, whole.matrix[:, -1]]), 2)


def _evidence(
    view: View, whole: Array, likelihood: float, n_environments: int
) -> tuple[float, float]:
    """G and the gain, from the mean log-likelihood with environments and the view's moments."""
    lead, count = view.lead, view.data.count
    gain = 2 * float(likelihood - (_native.components(whole[None], lead)[1][0] * whole).sum())
    parameters = (n_environments - 1) * ((lead + 1) * (len(whole) - lead) + 1)
    return count * gain - parameters * float(np.log(count)), gain


def known(view: View, group_moments: Array) -> Environments:
    """The evidence that the view's columns differ between given environments."""
    viewed, shares = view.matrix.T @ group_moments @ view.matrix, group_moments[:, 0, 0]
    log_densities = _native.components(viewed, view.lead)[1]
    # Those include the log of each share, which does not count when the environments are known.
    likelihood = (log_densities * viewed).sum() - shares @ np.log(shares)
    return Environments(*_evidence(view, viewed.sum(axis=0), likelihood, len(group_moments)))


def latent(view: View, n_environments: int, starts: int | Array = 2) -> Environments:
    """Fit the mixture to the view's columns, by EM.

    `starts` is how many of the three fixed starts to try, or the log-odds of one to use instead.
    """
    rows, whole, matrix = view.data.rows, view.moments, view.matrix
    fit = view.data.fit_mixture or _native.fit_mixture
    problem = view.table, rows.sample_weight, rows.total, whole, view.lead
    tried = islice(_starts(view, n_environments), starts) if isinstance(starts, int) else [starts]
    best, best_odds = -np.inf, np.empty(0)
    for start in tried:
        odds, likelihood = fit(*problem, start, _MAX_STEPS, _LEAST_GAIN)
        if likelihood > best + 1e-9:
            best, best_odds = likelihood, odds
    return Environments(
        *_evidence(view, whole, best, n_environments), matrix @ best_odds @ matrix.T, best_odds
    )


def _quantiles(values: Array, levels: Array, weights: Array | None) -> Array:
    """As `np.quantile` with the method "inverted_cdf", in a quarter of the time."""
    if weights is None:
        places = np.ceil(levels * len(values)).astype(np.intp) - 1
        return np.partition(values, places)[places]
    order = np.argsort(values)
    mass = np.cumsum(weights[order])
    return values[order[np.searchsorted(mass, levels * mass[-1])]]


def _starts(view: View, count: int) -> Iterator[Array]:
    """Three ways to assign the rows to `count` environments, as steep log-odds.

    Each cuts a score at its quantiles: the squared residual, for unequal noise; the residual times
    y, for unequal slopes; and the residual times minus the fit, for a minority with the opposite
    slope.
    """
    whole = view.moments
    residuals = _native.components(whole[None], view.lead)[0][0]
    slope = np.outer(residuals[:, 0], np.eye(len(whole))[1])
    even = np.arange(1, count) / count
    against = np.outer(residuals[:, 0], residuals[:, 0] * (np.arange(len(whole)) < view.lead))
    for form, levels in [
        (residuals @ residuals.T, 1 - 0.4 * even[::-1]),
        (slope + slope.T, even),
        (against + against.T, 1 - 0.2 * even[::-1]),
    ]:
        values = _native.row_scores(view.sample.X, None, form)
        cuts = _quantiles(values, levels - 1e-9, view.sample.sample_weight) + 1e-8
        # Component k scores k · value − (the first k cuts), so it wins just above the k-th.
        scores = np.arange(count)[:, None, None] * form
        scores[1:, 0, 0] -= np.cumsum(cuts)
        yield _STEEP * (scores[:-1] - scores[-1])
