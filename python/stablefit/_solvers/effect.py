"""Standard errors of weighted effects that allow for the weights having been fitted.

Whatever part of the outcome follows the balanced features cancels, however the rows fell. So a row
adds its weight times its residual on those features, and, if it is one of the target's rows, its
part in the target's own means. The variance is the sum of the squares of that.
"""

from typing import Any

import numpy as np

from stablefit._data.disk import Lazy
from stablefit._data.rows import Rows
from stablefit._solvers.linear import least_squares
from stablefit._utils.types import Array

_ROWS_PER_FEATURE = 2  # with fewer, a regression would fit the noise away


def _fit(features: Any, values: Array, mass: Array, ridge: float) -> tuple[Array, float]:
    width = features.shape[1]
    if np.count_nonzero(mass) < _ROWS_PER_FEATURE * (width + 1):
        return np.zeros(width), float(np.average(values, weights=mass))
    return least_squares(Rows(features, mass), values, ["feature"] * width, ridge, 0)


def _predict(features: Any, coef: Array, intercept: float) -> Array:
    return np.concatenate([block @ coef + intercept for block, _ in Rows(features).blocks()])


def _part_in_mean(values: Array, mass: Array) -> Array:
    return mass / mass.sum() * (values - np.average(values, weights=mass))


def of_differences(
    features: Any, outcome: Array, codes: Array, mass: Array, target: Array, ridge: float
) -> Array:
    """For each group after the first. `target` is the weight of each row in the target."""
    errors, reference = [], None
    for group in range(int(codes.max()) + 1):
        own = mass * (codes == group)
        fitted = _predict(features, *_fit(features, outcome, own, ridge))
        influence = _part_in_mean(outcome - fitted, own) + _part_in_mean(fitted, target)
        if reference is None:
            reference = influence
        else:
            errors.append(np.linalg.norm(influence - reference))
    return np.array(errors)


def of_slope(
    features: Any, outcome: Array, dose: Array, mass: Array, base: Array, ridge: float
) -> float:
    """The balanced terms are the dose, the features, and their products, whose target is 0."""
    dose, outcome = (v - np.average(v, weights=mass) for v in (dose, outcome))
    spread = np.average(dose**2, weights=mass)
    scores = dose * (outcome - dose * np.average(dose * outcome, weights=mass) / spread) / spread
    terms = Lazy(lambda z, d: np.column_stack([d, z, z * d[:, None]]), features, dose)
    coef, intercept = _fit(terms, scores, mass, ridge)
    residuals = scores - _predict(terms, coef, intercept)
    means = _predict(terms, coef * (np.arange(len(coef)) <= features.shape[1]), 0)
    return float(np.linalg.norm(_part_in_mean(residuals, mass) + _part_in_mean(means, base)))
