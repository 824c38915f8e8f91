"""TargetBalancer beside empirical_calibration, at 1,000,000 × 16 in float64 on one thread.

pip install empirical_calibration
python benchmarks/target.py
"""

import time

import empirical_calibration as ec
import numpy as np
from threadpoolctl import threadpool_limits

import stablefit as sf
from stablefit._bench.cases import make_data

X = make_data(1_000_000, 16, "float64", "C")[0]
score = X[:, 0] + X[:, 1] + 8 * np.random.default_rng(1000).standard_normal(len(X))
target = X[score > np.quantile(score, 0.95)]


def peer(objective):
    return lambda: ec.calibrate(X, target, objective=objective)[0]


CALLS = {
    "TargetBalancer": lambda: sf.TargetBalancer().fit(X, target=target).weights_,
    "empirical_calibration, quadratic": peer(ec.Objective.QUADRATIC),
    "empirical_calibration, entropy": peer(ec.Objective.ENTROPY),
}

if __name__ == "__main__":
    seconds, weights = dict.fromkeys(CALLS, np.inf), {}
    with threadpool_limits(1):
        for name, call in [*CALLS.items()] * 4:
            start = time.perf_counter()
            weights[name] = call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    print("| | ms | ratio | largest SMD left | ESS |\n|---|---|---|---|---|")
    for name, w in weights.items():
        left = np.abs(np.average(X, 0, w) - target.mean(0)) / target.std(0)
        ratio = seconds[name] / seconds["TargetBalancer"]
        print(
            f"| {name} | {1e3 * seconds[name]:,.0f} | {ratio:.1f} "
            f"| {left.max():.0e} | {w.mean() ** 2 / np.mean(w**2):.3f} |"
        )
