"""Newton's method, to match a few means exactly in two or three passes over the rows.

One pass gives the dual's Hessian with its gradient. The steps start on a sample, and the last one
is taken without a pass, since quadratic convergence says how small an error it leaves.

This serves only the usual case: a target well within reach, and no floor on the ESS in the way.
At any sign of another case it gives up, and the general search takes over.
"""

import math
from collections.abc import Callable

import numpy as np

from stablefit._solvers.dual import Dual
from stablefit._utils.types import Array

MOST_TERMS = 64  # with more, the Hessian costs more than the passes that it saves
MOST_STEPS = 12
_MOST_IMBALANCE = 1e-4  # in deviations, that the ridge may leave


def match_means(
    dual: Dual,
    x: Array,
    *,
    ridge: float,
    tol: float,
    max_spread: float,
    on_pass: Callable[[float], None] = lambda _: None,
) -> Array | None:
    """The optimum at this ridge, from a start at `x`. `on_pass` is told the weights' variance."""
    ridges = np.r_[0, np.full(len(x) - 1, ridge)]
    last = math.inf
    for _ in range(MOST_STEPS):
        point, hessian = dual.evaluate_twice(x)
        on_pass(point.spread)
        gradient = point.gradient + ridges * x
        try:
            step = -np.linalg.solve(hessian + np.diag(ridges), gradient)
        except np.linalg.LinAlgError:  # every row is at a bound
            return None
        decrement = math.sqrt(abs(gradient @ step))
        x = x + step
        if not (decrement < min(last, 10) and ridge * np.linalg.norm(x[1:]) < _MOST_IMBALANCE):
            return None
        # The next decrement is about a constant times the square of this one.
        constant = max(1 + point.spread, decrement / last**2)
        if decrement * min(1, constant * decrement) <= tol:
            return x if point.spread < 0.9 * max_spread else None
        last = decrement
    return None
