import numpy as np
from scipy.special import expit, logsumexp, softmax
from scipy.stats import norm

from reference.dual import scores, with_ones


def fit_mixture(X, w, lead, start, steps):
    """EM on the rows themselves: each row's log-odds against the last, and the log-likelihood."""
    u, share = with_ones(X), w / w.sum()
    odds = np.column_stack([*(scores(X, form) for form in start), np.zeros(len(X))])
    posterior = 0.9 * softmax(odds, axis=1) + 0.1 / odds.shape[1]
    for _ in range(steps):
        densities = np.column_stack([_log_density(u, lead, share * own) for own in posterior.T])
        posterior = softmax(densities, axis=1)
    return densities[:, :-1] - densities[:, -1:], share @ logsumexp(densities, axis=1)


def _log_density(u, lead, mass):
    weighted = u * np.sqrt(mass)[:, None]
    left = u[:, lead:] - u[:, :lead] @ np.linalg.lstsq(weighted[:, :lead], weighted[:, lead:])[0]
    deviations = np.sqrt(mass @ left**2 / mass.sum() + 1e-3)
    return np.log(mass.sum()) + (norm.logpdf(left, 0, deviations) - norm.logpdf(0)).sum(axis=1)


def link_terms(X, odds, maps, share):
    first = expit(scores(X, odds))
    posterior, residuals = np.column_stack([first, 1 - first]), with_ones(X) @ maps.T
    skew = posterior * (np.sin(residuals) - np.exp(-0.5) * residuals.clip(-4, 4))
    return np.column_stack([first - share, (posterior * residuals) @ maps[:, -1], skew])


def product_moments(left, right, w):
    u = with_ones([np.outer(a, b).ravel() for a, b in zip(left, right, strict=True)])
    return (u.T * w) @ u


def squared_products(X, w, left, right):
    u = with_ones(X)
    return (np.square(left @ u.T) * w) @ np.square(u @ right.T)


def inverse_hessian(first_guess, steps, changes):
    """BFGS's updates, on the whole matrix."""
    inverse = first_guess
    for step, change in zip(steps, changes, strict=True):
        projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    return inverse
