import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax


def with_ones(z):
    return np.column_stack([np.ones(len(z)), z]).astype(np.float64)


def scores(z, form):
    return np.array([u @ form @ u for u in with_ones(z)])


def weights_and_slopes(scores, low, high, entropy):
    free = np.exp(scores - 1) if entropy else scores
    return np.clip(free, low, high), (free if entropy else 1) * ((low < free) & (free < high))


def dual_pass(z, base, form, low, high, entropy=False):
    """The moments, the spread, the divergence and the slopes' moments."""
    u, (w, slopes) = with_ones(z), weights_and_slopes(scores(z, form), low, high, entropy)
    divergence = w * np.log(w) - w + 1 if entropy else (w - 1) ** 2 / 2
    moments, slope_moments = ((u * (base * v)[:, None]).T @ u for v in (w, slopes))
    return moments, (base * (w - 1) ** 2).sum(), (base * divergence).sum(), slope_moments


def group_sums(z, w, codes, count):
    u = with_ones(z)
    masses = (w * (codes == group) for group in range(count))
    return np.array([[*(m @ u), *(m @ u**2), m @ m] for m in masses])


def rank_knots(column, mass, levels):
    values, index = np.unique(column, return_inverse=True)
    mass = np.bincount(index, mass)
    ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
    if len(values) <= len(levels):
        chosen = np.minimum(np.arange(len(levels)), len(values) - 1)
    else:
        chosen = np.abs(ranks - levels[:, None]).argmin(axis=1)
    return values[chosen], ranks[chosen]


def mixture_pass(X, w, forms):
    odds = np.column_stack([*(scores(X, form) for form in forms), np.zeros(len(X))])
    u = with_ones(X)
    moments = [(u.T * (w * share)) @ u for share in softmax(odds, axis=1).T[:-1]]
    return np.array(moments), w @ logsumexp(odds, axis=1)


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def dependence(w, X, pairs, fixed=()):
    """The objective and its gradient. The last rows of X have the weights `fixed`."""
    z, every, n = standardised(X), np.concatenate([w, fixed]), len(w) + np.sum(fixed)
    means, second = every @ z / n, (z * every[:, None]).T @ z / n
    gradient = 2 * (z @ means + ((z @ (pairs * second)) * z).sum(axis=1)) / n
    return means @ means + (pairs * second**2).sum(), gradient[: len(w)]


def best_weights(X, pairs, min_ess, low, high, fixed=()):
    """The primal problem, handed whole to a general solver."""
    n = len(X) - len(fixed)
    result = minimize(
        lambda w: dependence(w, X, pairs, fixed),
        np.ones(n),
        jac=True,
        method="SLSQP",
        bounds=[(low, high)] * n,
        constraints=[
            {"type": "eq", "fun": lambda w: w.mean() - 1},
            {"type": "ineq", "fun": lambda w: 1 / min_ess - (w**2).mean()},
        ],
        options={"ftol": 1e-13, "maxiter": 2000},
    )
    return result.x
