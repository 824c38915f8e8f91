import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax


def with_ones(z):
    return np.column_stack([np.ones(len(z)), z]).astype(np.float64)


def scores(z, form):
    return np.array([u @ form @ u for u in with_ones(z)])


def dual_pass(z, base, form, low, high):
    u, w = with_ones(z), np.clip(scores(z, form), low, high)
    return (u * (base * w)[:, None]).T @ u, (base * (w - 1) ** 2).sum()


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
