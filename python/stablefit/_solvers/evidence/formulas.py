"""Find a few columns of which the target is a sum or a product, up to rounding."""

from collections.abc import Iterator

import numpy as np

from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.standardised import has_enough_rows
from stablefit._solvers.linear import costs_of_dropping
from stablefit._utils.types import Array

_ROUNDING = 1e-9  # a share of a variance that counts as none


def find_formulas(X: Array, y: Array) -> Iterator[tuple[Array, float]]:
    """The columns of each formula, and its R². No column is in two. X may hold NaN."""
    free = np.ones(X.shape[1], bool)
    for values, target in _scales(X, y):
        usable = np.isfinite(values)
        # Either the rows or the columns with missing values have to go.
        choices = [(np.ones(len(y), bool), np.asarray(usable.all(axis=0)))]
        if values is X and not usable.all():
            choices.append((np.asarray(usable.all(axis=1)), np.ones_like(free)))
        for rows, columns in choices:
            while found := _formula(values[rows][:, columns & free], target[rows]):
                used = np.flatnonzero(columns & free)[found[0]]
                free[used] = False
                if len(used) > 1:  # one column alone is left to the other tests
                    yield used, found[1]


def _scales(X: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    """The pairs in which a sum, the logarithm of a sum, and a product are linear."""
    yield X, y
    yield X, np.exp(y - y.max())
    if y.min() > 0:
        yield np.log(np.where(X > 0, X, np.nan)), np.log(y)


def _formula(X: Array, y: Array) -> tuple[Array, float] | None:
    """Forward selection, and then backward elimination of each column that is not needed."""
    if X.shape[1] < 2 or not has_enough_rows(len(y), limits.ROWS_PER_TERM):
        return None
    moments = _correlations(np.column_stack([y, X]))
    used = _selected(moments[1:, 1:], len(y))
    while len(used) and has_enough_rows(len(y), len(used)):
        places = np.r_[0, 1, 2 + used]
        own = moments[np.ix_(places, places)]
        r_squared = own[1, 2:] @ np.linalg.solve(own[2:, 2:], own[2:, 1])
        if r_squared <= limits.FORMULA:
            return None
        costs = costs_of_dropping(own, 1, np.arange(len(used)))
        if costs.min() / (1 + costs.min()) > limits.LEAK:  # the least partial R²
            return np.sort(used), min(float(r_squared), 1.0)
        used = np.delete(used, costs.argmin())
    return None


def _correlations(table: Array) -> Array:
    """The moments of (1, the standardised columns)."""
    table = table / np.maximum(np.abs(table).max(axis=0), 1e-300)  # so that no square overflows
    table -= table.mean(axis=0)
    table /= np.maximum(np.linalg.norm(table, axis=0), _ROUNDING)
    moments = np.eye(1 + table.shape[1])
    moments[1:, 1:] = table.T @ table
    return moments


def _selected(correlations: Array, n_rows: int) -> Array:
    """The columns that forward selection takes, or none if they leave much of the target.

    The target is first in `correlations`. Each step adds a column to their Cholesky factor.
    """
    factor, used = np.empty((len(correlations), 0)), []
    variances, cross = correlations.diagonal().copy(), correlations[0].copy()
    while variances[0] > _ROUNDING:
        gains = cross[1:] ** 2 / np.where(variances[1:] > _ROUNDING, variances[1:], np.inf)
        if n_rows * gains.max() <= variances[0]:  # no more than a column of noise gains
            break
        used.append(int(gains.argmax()))
        j = 1 + used[-1]
        column = (correlations[j] - factor @ factor[j]) / np.sqrt(variances[j])
        factor = np.column_stack([factor, column])
        variances -= column**2
        cross -= column * column[0]
    return np.array(used if variances[0] < 1 - limits.FORMULA else [], np.intp)
