import os
import subprocess
import sys

import numpy as np

import stablefit as sf

TOLERANCE = {np.float32: 1e-4, np.float64: 1e-10}


def assert_close(actual, expected, tolerance):
    """Relative to the largest expected value."""
    assert np.shape(actual) == np.shape(expected)
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def correlated(n, p, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    common = rng.standard_normal((n, 2)) @ rng.uniform(0.3, 0.9, (2, p))
    return (rng.standard_normal((n, p)) + common).astype(dtype)


def uneven_weights(n, dtype=np.float64, seed=1):
    return np.random.default_rng(seed).uniform(0.1, 2, n).astype(dtype)


def finite_differences(function, x, step=1e-6):
    gradient = np.empty_like(x)
    for index in np.ndindex(x.shape):
        change = np.zeros_like(x)
        change[index] = step
        gradient[index] = (function(x + change) - function(x - change)) / (2 * step)
    return gradient


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def worst_error(model, signs=False):
    """Over the test environments of the selection-bias simulation."""
    X, y, rates = sf.datasets.make_selection_bias_environments(1000, random_state=1)
    metric, target = ("error_rate", y > 0) if signs else ("rmse", y)
    return sf.metrics.environment_errors(target, model.predict(X), rates, metric=metric).worst


def regional(n=450):
    """An Arrow table in the order of its column of labels."""
    import pyarrow as pa

    X = correlated(n, 4)
    X = X[np.argsort(X[:, 3])]
    region = np.array(["EU", "NA", "US west"]).repeat(n // 3)
    return pa.table({"a": X[:, 0], "b": X[:, 1], "ok": X[:, 2] > 0, "region": region})


def weights_of(source, **options):
    return sf.Decorrelator(tol=1e-9, **options).fit(source).weights_


def study(n=1000):
    """A treatment t, confounded by x, whose effect on y is 2."""
    import pandas as pd

    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, n))
    t = (x + rng.logistic(size=n) > 0).astype(int)
    return pd.DataFrame({"x": x, "z": z, "t": t, "y": 2 * t + 2.4 * x + z + noise})
