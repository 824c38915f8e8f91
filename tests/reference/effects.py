"""Standard errors of weighted means and effects, from whole float64 arrays."""

import numpy as np


def fitted_values(features, values, weights, at=None):
    """Of weighted least squares with an intercept, at the same rows or at `at`."""
    design, root = np.column_stack([np.ones(len(features)), features]), np.sqrt(weights)
    coef = np.linalg.lstsq(design * root[:, None], values * root, rcond=None)[0]
    return coef[0] + (features if at is None else at) @ coef[1:]


def influence_on_mean(values, weights):
    return weights / weights.sum() * (values - np.average(values, weights=weights))


def influence_on_group(features, outcome, own, target):
    fitted = fitted_values(features, outcome, own)
    return influence_on_mean(outcome - fitted, own) + influence_on_mean(fitted, target)


def influences_on_differences(features, outcome, codes, mass, target):
    """For each group after the first. `target` is the weight of each row in the target."""
    first, *others = (
        influence_on_group(features, outcome, mass * (codes == group), target)
        for group in np.unique(codes)
    )
    return [influence - first for influence in others]


def influence_on_slope(features, outcome, dose, mass, base):
    dose, outcome = (values - np.average(values, weights=mass) for values in (dose, outcome))
    spread = np.average(dose**2, weights=mass)
    slope = np.average(dose * outcome, weights=mass) / spread
    scores = dose * (outcome - slope * dose) / spread
    terms = np.column_stack([dose, features, features * dose[:, None]])
    without_products = np.column_stack([dose, features, 0 * features])
    residuals = scores - fitted_values(terms, scores, mass)
    in_target = fitted_values(terms, scores, mass, without_products)
    return influence_on_mean(residuals, mass) + influence_on_mean(in_target, base)


def influence_on_calibrated_mean(features, outcome, mass, base):
    return mass / mass.sum() * (outcome - fitted_values(features, outcome, base))


def design_error(influence, clusters=None, strata=None):
    """The variance adds up G times the sample variance of each stratum's G totals."""
    clusters = np.arange(len(influence)) if clusters is None else np.asarray(clusters)
    strata = np.zeros(len(influence)) if strata is None else np.asarray(strata)
    variance = 0
    for stratum in set(strata):
        inside = strata == stratum
        totals = [influence[inside & (clusters == each)].sum() for each in set(clusters[inside])]
        variance += len(totals) * np.var(totals, ddof=1) if len(totals) > 1 else totals[0] ** 2
    return np.sqrt(variance)
