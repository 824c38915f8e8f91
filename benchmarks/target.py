"""TargetBalancer beside its peers, at 1,000,000 × 16 in float64 on one thread.

pip install empirical_calibration
python benchmarks/target.py
"""

import time

import empirical_calibration as ec
import numpy as np
from scipy.linalg.blas import dsyrk
from threadpoolctl import threadpool_limits

import stablefit as sf
from stablefit._bench.cases import make_data

X = make_data(1_000_000, 16, "float64", "C")[0]
score = X[:, 0] + X[:, 1] + 8 * np.random.default_rng(1000).standard_normal(len(X))
target = X[score > np.quantile(score, 0.95)]


def by_one_product(z, weights):
    return (z.T * weights) @ z


def by_blocks(z, weights):
    roots, upper = np.sqrt(weights)[:, None], 0
    for start in range(0, len(z), 2048):
        rows = slice(start, start + 2048)
        upper = upper + dsyrk(1, (z[rows] * roots[rows]).T)
    return upper + np.triu(upper, 1).T


def newton(second_moments):
    """Newton's method on the entropy dual, from equal weights, to stablefit's tolerance.

    It takes full steps, which suffice here, and checks and reports nothing.
    """
    z, slopes = X - target.mean(axis=0), np.zeros(X.shape[1])
    weights, deviations = np.empty(len(X)), target.std(axis=0)
    while True:
        np.exp(z @ slopes, out=weights)
        weights /= weights.sum()
        gradient = weights @ z
        if np.abs(gradient / deviations).max() < 1e-7:
            return weights
        hessian = second_moments(z, weights) - np.outer(gradient, gradient)
        slopes -= np.linalg.solve(hessian, gradient)


def ours(objective):
    return lambda: sf.TargetBalancer(objective=objective).fit(X, target=target).weights_


def calibration(objective):
    return lambda: ec.calibrate(X, target, objective=objective)[0]


CALLS = {
    "entropy": {
        "TargetBalancer": ours("entropy"),
        "Newton's method in NumPy, on whole arrays": lambda: newton(by_one_product),
        "The same, with syrk on blocks that fit the cache": lambda: newton(by_blocks),
        "empirical_calibration": calibration(ec.Objective.ENTROPY),
    },
    "quadratic": {
        "TargetBalancer": ours("quadratic"),
        "empirical_calibration": calibration(ec.Objective.QUADRATIC),
    },
}

if __name__ == "__main__":
    print("| objective | | ms | ratio | largest SMD left |\n|---|---|---|---|---|")
    for objective, calls in CALLS.items():
        seconds, weights = dict.fromkeys(calls, np.inf), {}
        with threadpool_limits(1):
            for name, call in [*calls.items()] * 5:
                start = time.perf_counter()
                weights[name] = call()
                seconds[name] = min(seconds[name], time.perf_counter() - start)
        for name, own in weights.items():
            left = np.abs(np.average(X, 0, own) - target.mean(0)) / target.std(0)
            ratio = seconds[name] / seconds["TargetBalancer"]
            figures = f"{1e3 * seconds[name]:,.0f} | {ratio:.1f} | {left.max():.0e}"
            print(f"| {objective} | {name} | {figures} |")
