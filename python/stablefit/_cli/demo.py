"""Compare OLS with DWR on simulated data whose bias changes at test time."""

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
    dwr, start = sf.DWRRegressor(), time.perf_counter()
    dwr.fit(X, y)
    seconds = time.perf_counter() - start
    ols = LinearRegression().fit(X, y)
    results = [
        sf.metrics.environment_errors(y_test, model.predict(X_test), rates) for model in (ols, dwr)
    ]

    rows = [["test RMSE", "OLS", "DWR"]]
    rows += [[f"r = {r:+.1f}", *(f"{e.errors[r]:.3f}" for e in results)] for r in results[0].errors]
    rows.append(["", "", ""])
    rows += [
        [name, *(f"{getattr(e, name):.3f}" for e in results)] for name in ("mean", "std", "worst")
    ]
    print("Training rows were selected (r = +1.7) so that column x9 mimics the target without")
    print("causing it. In the test environments that link changes, and for r < 0 it is reversed.")
    print(f"\n{aligned(rows)}\n")
    print(f"Coefficient of x9 (truly 0): OLS {ols.coef_[-1]:.3f}, DWR {dwr.coef_[-1]:.3f}")
    print(
        f"DWR fitted 2,000 x 10 in {1e3 * seconds:.0f} ms on the {sf.build_info()['simd']} path, "
        f"at an effective sample size of {dwr.ess_:.0%}."
    )
