"""Whole fits on awkward tables, each over a plain job on the same table, on one thread.

python benchmarks/fits.py
"""

import timeit
import tracemalloc

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import stablefit as sf


def ratio(job, plain):
    """They take turns, and the best of each counts."""
    turns = [(timeit.timeit(job, number=1), *timeit.repeat(plain, number=1)) for _ in range(3)]
    return f"{np.min(turns, axis=0)[0] / np.min(np.array(turns)[:, 1:]):.0f}"


def category(rng):
    X = rng.standard_normal((20_000, 8)) + 0.7 * rng.standard_normal((20_000, 1))
    frame, fit = pd.DataFrame(X).add_prefix("x"), sf.Decorrelator().fit
    value = X[:, 0] + 0.3 * rng.standard_normal(len(X))
    for name, codes in [
        ("equal", pd.qcut(value, 420, labels=False)),
        ("unequal", np.round(65 * value / value.std())),
    ]:
        wider = frame.assign(shop=pd.Categorical(codes))
        cost = ratio(lambda wider=wider: fit(wider), lambda: fit(frame))
        print(f"| `Decorrelator`, with {len(set(codes))} {name} levels | 20,000 × 8 | {cost} |")


def wide(rng, n, p):
    common = 0.6 * rng.standard_normal((n, 3)) @ rng.standard_normal((3, p))
    X = np.exp(0.7 * (rng.standard_normal((n, p)) + common))
    y = X[:, :10] @ rng.standard_normal(10) + rng.standard_normal(n)
    for model, *arguments in [
        (sf.StableRegressor(), y),
        (sf.HRMRegressor(), y),
        (sf.HRMClassifier(), y > np.median(y)),
        (sf.SALRegressor(), y, np.arange(n) % 3),
        (sf.CRLRClassifier(), y > np.median(y)),
    ]:
        cost = ratio(lambda m=model, a=arguments: m.fit(X, *a), lambda: np.linalg.lstsq(X, y))
        print(f"| `{type(model).__name__}` | {n:,} × {p} | {cost} |", flush=True)


def nearly_separable(rng, n, p):
    """Weakly correlated columns, for which the ESS reaches its floor only after many passes."""
    X = np.exp(rng.standard_normal((n, p)) + 0.25 * rng.standard_normal((n, 1)))
    y = X[:, :5] @ rng.standard_normal(5) + 0.1 * rng.standard_normal(n)
    model, labels = sf.CRLRClassifier(), y > np.median(y)
    cost = ratio(lambda: model.fit(X, labels), lambda: np.linalg.lstsq(X, y))
    print(f"| `CRLRClassifier`, on nearly separable classes | {n:,} × {p} | {cost} |")


def diagnosis(rng, n):
    X, shop = rng.standard_normal((n, 10)), rng.integers(300, size=n)
    y = X[:, :3].sum(axis=1) + rng.standard_normal(300)[shop] + rng.standard_normal(n)
    many, few = (pd.qcut(y, count, labels=False).astype(str) for count in (128, 16))
    cost = ratio(lambda: sf.diagnose(X, many), lambda: sf.diagnose(X, few))
    print(f"| `diagnose` of 128 classes, over that of 16 | {n:,} × 10 | {cost} |")
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=pd.Categorical(shop))
    tracemalloc.start()
    sf.diagnose(frame, y)
    copies = tracemalloc.get_traced_memory()[1] / (8 * n * 310)
    tracemalloc.stop()
    print(
        f"| `diagnose` with 300 levels: peak memory in dense copies | {n:,} × 11 | {copies:.1f} |"
    )


if __name__ == "__main__":
    print("| fit | table | time over the plain job's |\n|---|---|---|")
    with threadpool_limits(1):
        category(np.random.default_rng(1000))
        wide(np.random.default_rng(1000), 4800, 128)
        nearly_separable(np.random.default_rng(1000), 4800, 128)
        diagnosis(np.random.default_rng(1000), 20_000)
