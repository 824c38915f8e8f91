"""An approximation of the dual's Hessian that is cheap to invert: L-BFGS starts from it.

The terms' variances are enough, unless a column is a rare level. Then zⱼ = c + δ with δ nearly
always 0, and with t the mean of zₖ inside the level,

    zⱼzₖ = δ (zₖ − t) + t zⱼ + c zₖ − c t

The first summand is often 0, as when two levels never meet, which leaves the term collinear with
the columns' own. So the Hessian is taken as the first summands' variances, plus U E[uuᵀ] Uᵀ, where
U holds the other summands. That has low rank, and Woodbury's identity inverts it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse import csr_array

from stablefit._data.features import Squares
from stablefit._data.rows import Rows
from stablefit._solvers.dual import Dual, Move, Terms
from stablefit._solvers.lbfgs import Curvature
from stablefit._utils.types import Array

_LEAST_SHARE = 1e-4  # of a term's variance that is taken to be its own


def estimate(dual: Dual, rows: Rows) -> Curvature:
    """From one pass over these rows, which every process must take part in."""
    terms, squares = dual.terms, rows.moments(Squares(dual.features))
    (j, k), means = terms.columns, terms.means / terms.scale
    variances = terms.scale**2 * np.maximum(squares[j, k] - means**2, 0.1)
    if dual.usual is None:
        return partial(_diagonal, variances)
    return _with_levels(terms, np.r_[0, dual.usual], squares, variances)


def _diagonal(variances: Array, ridge: float) -> Callable[[Array], Array]:
    return partial(np.multiply, 1 / np.r_[variances[0], variances[1:] + ridge])


def _with_levels(terms: Terms, usual: Array, squares: Array, variances: Array) -> Curvature:
    moments, (a, b) = np.pad(terms.correlation, (1, 0)), terms.columns
    moments[0, 0], rarity = 1, np.where(usual == 0, np.inf, np.abs(usual))
    j, k = np.where(rarity[a] < rarity[b], [a, b], [b, a])
    level = (usual[j] != 0) & (k > 0)
    c = np.where(level, usual[j], 0.5)
    # Means under weights δ², which is proportional to δ if the column has two values.
    square = np.maximum((squares[j, k] - c**2) / (1 - c**2), 0)
    t = level * np.clip(-moments[j, k] / c, -np.sqrt(square), np.sqrt(square))
    own = np.maximum(square - t**2, _LEAST_SHARE * squares[j, k]) * terms.scale**2
    variances = np.where(level, own, variances) * (k > 0)
    entries = np.r_[t + (k == 0), level * c, level * (-c * t - moments[j, k])]
    places = np.tile(np.arange(len(j)), 3), np.r_[j, k, 0 * k]
    U = csr_array((entries * np.tile(terms.scale, 3), places), (len(j), len(usual)))
    U.eliminate_zeros()

    def at(ridge: float) -> Callable[[Array], Array]:
        inverse = 1 / (variances + ridge)
        V = U.T.multiply(inverse).tocsr()
        factors = lu_factor(np.eye(len(usual)) + (V @ U @ moments).T)
        core, back = lu_solve(factors, moments), V.T.tocsr()
        return lambda gradient: inverse * gradient - back @ (core @ (V @ gradient))

    return at


class Exact:
    """The true Hessian, for few terms. Rows that pair two rare levels end at a bound, where they
    add no curvature, and L-BFGS needs hundreds of passes to find out which they are."""

    def __init__(self, dual: Dual) -> None:
        self._dual, self._hessian = dual, np.zeros(())
        self._x: Array | None = None

    def __call__(self, x: Array, ridge: float) -> Callable[[Array], Array]:
        dual = self._dual
        if dual.terms.linear:
            _, self._hessian = dual.evaluate_twice(x)
        else:
            self._hessian = self._hessian + dual.hessian_change(
                *dual.rows.announce(Move(self._x, x))
            )
            self._x = x
        ridges = np.r_[1e-9, np.full(len(x) - 1, ridge)]
        return partial(lu_solve, lu_factor(self._hessian + np.diag(ridges)))
