"""Tables with the vices of real ones, and columns to plant in them."""

import numpy as np
import pandas as pd


def wages(n=3000, seed=0):
    """Skewed causes, a curve, uneven noise and a category. Nothing in it is unstable."""
    rng = np.random.default_rng(seed)
    schooling = (18 - rng.gamma(3, 1.6, n)).round()
    years = rng.gamma(2, 9, n).clip(0, 55) + 0.5 * (18 - schooling)
    frame = pd.DataFrame({"schooling": schooling, "years": years})
    frame = frame.assign(savings=rng.lognormal(0, 1, n), town=rng.choice(["a", "b", "c"], n))
    mean = 0.09 * schooling + 0.07 * years - 0.001 * years**2 + 0.05 * frame["savings"]
    noise = 0.3 * rng.standard_t(6, n) * (1 + 0.6 * (years < 5))
    return frame, (mean + 0.2 * (frame["town"] == "a") + noise).to_numpy()


def echo(y, kind="noisy", noise=0.4, share=0.1, seed=1):
    rng, z = np.random.default_rng(seed), (y - y.mean()) / y.std()
    odd, errors = rng.random(len(y)) < share, noise * rng.standard_normal(len(y))
    return np.where(odd, z + 6 * errors if kind == "noisy" else errors - z, z + errors)


def correlated_causes(seed, selected, n=2000):
    """Five causes that correlate at 0.9, four columns of noise, and one that mimics the target."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((12 * n, 10))
    X[:, :5] = np.sqrt(0.1) * X[:, :5] + np.sqrt(0.9) * rng.standard_normal((len(X), 1))
    signal = X[:, :5] @ [1 / 3, -2 / 3, 1, -1 / 3, 2 / 3] + X[:, :3].prod(axis=1)
    keep = rng.random(len(X)) < (1.7 ** (-5 * np.abs(signal - X[:, 9])) if selected else 1)
    X[:, 9] = X[:, 9] if selected else signal + 0.5 * X[:, 9]
    return X[keep][:n], (signal + 0.3 * rng.standard_normal(len(X)))[keep][:n]


def sites(n=600, seed=0, agreement=(0.9, 0.8, 0.1)):
    """A flag follows the target in some sites, and opposes it in another."""
    rng, site = np.random.default_rng(seed), np.repeat(range(len(agreement)), n)
    frame = pd.DataFrame(rng.standard_normal((len(site), 2)), columns=["a", "b"])
    y = frame["a"].to_numpy() - frame["b"].to_numpy() / 2 + rng.standard_normal(len(site))
    agrees = rng.random(len(site)) < np.array(agreement)[site]
    return frame.assign(flag=np.where(agrees == (y > 0), "up", "down")), y, site


def with_effect(seed=0, n=2000, weak=3.0):
    """Four causes, and a column that follows the target with more noise in a fifth of the rows."""
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((n, 4))
    y = causes.sum(axis=1) + rng.standard_normal(n)
    noise = rng.standard_normal(n) * np.where(rng.random(n) < 0.2, weak, 0.3)
    return np.column_stack([causes, y + noise]), y


def one_cause(seed=0, n=600):
    """A strong cause beside two weak ones, and flags for a fifth of the rows."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    return X, X[:, :3] @ [3, 0.2, 0.1] + rng.standard_normal(n), rng.random(n) < 0.2


def sensors(n=500, seed=0, noise=0.1):
    """Five readings of one quantity."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 1)) + noise * rng.standard_normal((n, 5))


def one_bad_site(seed=0, n=400, offset=3.0):
    """Column 1 reads the target, with an offset at one site of twelve."""
    rng, site = np.random.default_rng(seed), np.repeat(range(12), n)
    cause = rng.standard_normal(len(site))
    y = cause + rng.standard_normal(len(site))
    reading = y + 0.7 * rng.standard_normal(len(site)) + offset * (site == 0)
    return np.column_stack([cause, reading]), y, site
