"""Test whether a column is only a stand-in for nonlinear terms of the other columns.

A linear model that omits squares or interactions gives a coefficient to any column that is
correlated with them. So fit least squares twice: on the linear terms, and again with the other
columns' products of degree two and three. In the second fit a stand-in's coefficient vanishes, and
its own powers and interactions explain nothing more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from stablefit._backend import _native
from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.standardised import StandardisedRows
from stablefit._solvers.evidence.table import critical_chi_square
from stablefit._utils.types import Array


@dataclass(frozen=True)
class NonlinearFit:
    """What is left of a column once the others' products are in the model.

    Attributes
    ----------
    n_products : int
        0 if the rows are too few for any. The column is then left as it was.
    coefficient_left : float
        Its coefficient with the products, over its coefficient without them.
    explained_left : float
        The sum of squares that it, its powers and its interactions still explain beyond chance,
        over the sum of squares that it explained without the products.
    similarity : float
        The correlation between what the products explain of the column and of the target.
    """

    n_products: int = 0
    coefficient_left: float = 1.0
    explained_left: float = 1.0
    similarity: float = 0.0


def _with_targets(X: Array, terms: Sequence[Sequence[int]], Y: Array) -> Array:
    """A table with the product of the columns that each term names, and then Y."""
    X, table = np.asfortranarray(X), np.empty((len(X), len(terms) + Y.shape[1]), order="F")
    for product, (first, *others) in zip(table.T, terms, strict=False):
        product[:] = X[:, first]
        for j in others:
            product *= X[:, j]
    table[:, len(terms) :] = Y
    return table


def fit_nonlinear_terms(
    data: StandardisedRows, column: int, linear: Array, candidates: Array
) -> NonlinearFit:
    """Compare least squares on the `linear` columns, with and without nonlinear terms.

    The terms are products of as many `candidates` as the rows can support, taken in their order.
    """
    (Y, X), counts = np.split(data.rows.X, [data.n_targets], axis=1), data.counts
    if len(X) > (most := limits.MOST_PRODUCT_ROWS):
        chosen = np.random.default_rng(0).choice(len(X), most, p=counts / counts.sum())
        X, Y, counts = X[chosen], Y[chosen], np.full(most, min(1, data.count / most))
    count = counts.sum()
    factors = candidates[candidates != column][: limits.MOST_FACTORS]
    most_products = count / limits.ROWS_PER_TERM - len(linear)
    while len(factors) and math.comb(len(factors) + 3, 3) > most_products:
        factors = factors[:-1]
    if not len(factors):
        return NonlinearFit()

    # One pass gives the moments of (1, linear terms, products, the column's own terms, targets).
    linear_terms = [(j,) for j in np.setdiff1d(np.union1d(linear, factors), column)]
    products = [
        term for degree in (2, 3) for term in combinations_with_replacement(factors, degree)
    ]
    own_terms = [(column,) * degree for degree in (1, 2, 3)] + [(column, j) for j in factors]
    moments = _native.weighted_moments(
        _with_targets(X, [*linear_terms, *products, *own_terms], Y), counts, None
    )
    n_last = len(own_terms) + Y.shape[1]

    def partial_moments(size: int) -> Array:
        """Those of the own terms and the targets, after regression on the first `size` terms."""
        scale = 1 / np.sqrt(moments.diagonal()[:size] + 1e-300)
        gram = moments[:size, :size] * np.outer(scale, scale) + 1e-9 * np.eye(size)
        cross = moments[:size, -n_last:] * scale[:, None]
        return moments[-n_last:, -n_last:] - cross.T @ np.linalg.solve(gram, cross)

    given_linear = partial_moments(1 + len(linear_terms))
    given_products = partial_moments(len(moments) - n_last)
    own, y = slice(len(own_terms)), slice(len(own_terms), None)
    before = given_linear[0, y] / max(given_linear[0, 0], 1e-9 * count)
    after = given_products[0, y] / max(given_products[0, 0], 1e-9 * count)

    # The sum of squares that the own terms still explain, less its critical value under the null.
    cross, degrees_of_freedom = given_products[own, y], count - len(moments)
    explained = (cross * np.linalg.lstsq(given_products[own, own], cross, 1e-10)[0]).sum()
    noise = (np.trace(given_products[y, y]) - explained) / Y.shape[1] / degrees_of_freedom
    explained -= noise * critical_chi_square(len(own_terms) * Y.shape[1])

    # What the products explain of x and of the targets, beyond what so many terms would by chance.
    by_products = given_linear - given_products * (1 + len(products) / degrees_of_freedom)
    variances = by_products[0, 0] * (before @ by_products[y, y] @ before)
    similarity = by_products[0, y] @ before / math.sqrt(variances) if variances > 0 else 0.0
    return NonlinearFit(
        n_products=len(products),
        coefficient_left=float(after @ before / max(before @ before, 1e-300)),
        explained_left=float(max(explained, 0) / max(before @ given_linear[0, y], 1e-300)),
        similarity=float(similarity),
    )
