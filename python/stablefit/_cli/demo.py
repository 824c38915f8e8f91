"""Diagnose simulated data whose bias changes at test time, and compare three models."""

import argparse
import time

import stablefit as sf
from stablefit._cli.options import integer_from
from stablefit._utils.display import aligned


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=integer_from(0), default=0, help="default: 0")


def run(options: argparse.Namespace) -> None:
    from sklearn.linear_model import LinearRegression

    X, y = sf.datasets.make_selection_bias(2000, 10, r=1.7, random_state=options.seed)
    X_test, y_test, rates = sf.datasets.make_selection_bias_environments(random_state=options.seed)
    start = time.perf_counter()
    stable = sf.StableRegressor().fit(X, y)
    seconds = time.perf_counter() - start
    models = {
        "OLS": LinearRegression().fit(X, y),
        "DWR": sf.DWRRegressor().fit(X, y),
        "Stable": stable,
    }
    results = [
        sf.metrics.environment_errors(y_test, model.predict(X_test), rates)
        for model in models.values()
    ]

    rows = [["test RMSE", *models]]
    rows += [[f"r = {r:+.1f}", *(f"{e.errors[r]:.3f}" for e in results)] for r in results[0].errors]
    rows.append([""] * len(rows[0]))
    rows.append(["mean", *(f"{e.mean:.3f}" for e in results)])
    rows.append(["std", *(f"{e.std:.3f}" for e in results)])
    rows.append(["worst", *(f"{e.worst:.3f}" for e in results)])
    print("Training rows were selected (r = +1.7) so that column 9 mimics the target without")
    print("causing it. In the test environments that link changes, and for r < 0 it is reversed.")
    print(f"\n{stable.diagnosis_}\n\n{aligned(rows)}\n")
    slopes = ", ".join(f"{name} {model.coef_[-1]:z.3f}" for name, model in models.items())
    print(f"Coefficient of column 9 (truly 0): {slopes}")
    print(
        f"StableRegressor fitted 2,000 x 10 in {1e3 * seconds:.0f} ms on the "
        f"{sf.build_info()['simd']} path.\nThis table was made to have such a column. Most real "
        "ones have none, and then it is OLS."
    )
