"""Whole jobs on one thread: time, peak memory, and the share of the time in stablefit's kernels.

python benchmarks/jobs.py [--dtype float32] [--only NAME ...] [--against FOLDER]

FOLDER holds another version of the package, as `pip install --target FOLDER` leaves it. The two
versions take turns. Each job runs in a process of its own, and the best time counts.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import stablefit as sf
from stablefit._backend import _native
from stablefit._bench.cases import make_data

ROWS, COLUMNS = 1_000_000, 16


def table(dtype):
    """The data of `stablefit bench`, and a noisy score that leans on two of its columns."""
    X = make_data(ROWS, COLUMNS, dtype, "C")[0]
    return X, X[:, 0] + X[:, 1] + 8 * np.random.default_rng(1000).standard_normal(ROWS)


def decorrelator(dtype, _):
    X, _ = table(dtype)
    return lambda: sf.Decorrelator().fit(X)


def target_balancer(dtype, _):
    X, score = table(dtype)
    target = X[score > np.quantile(score, 0.95)]
    return lambda: sf.TargetBalancer().fit(X, target=target)


def confounder_balancer(estimand):
    def prepare(dtype, _):
        X, score = table(dtype)
        treated = score > np.quantile(score, 0.7)
        return lambda: sf.ConfounderBalancer(estimand=estimand).fit(X, treated)

    return prepare


def hrm(dtype, _):
    X, y = sf.datasets.make_selection_bias(200_000, 20, random_state=0)
    X = X.astype(dtype)
    return lambda: sf.HRMRegressor().fit(X, y)


def parquet_to_npy(dtype, folder):
    import pyarrow as pa
    from pyarrow import parquet

    from stablefit._cli import main

    source, output = folder / "in.parquet", folder / "out.npy"
    columns = {f"x{j}": column for j, column in enumerate(table(dtype)[0].T)}
    parquet.write_table(pa.table(columns), source)
    pa.set_cpu_count(1)
    return lambda: main(["reweight", str(source), "-q", "-o", str(output)])


JOBS = {
    "Decorrelator": decorrelator,
    "TargetBalancer": target_balancer,
    "ConfounderBalancer": confounder_balancer("ate"),
    "ConfounderBalancer-att": confounder_balancer("att"),
    "HRMRegressor": hrm,
    "reweight": parquet_to_npy,
}


class KernelClock:
    """Adds up the time inside the compiled module. NumPy's and SciPy's code does not count."""

    def __init__(self):
        self.seconds = 0.0
        for name, function in list(vars(_native).items()):
            if callable(function) and not name.startswith("_"):
                setattr(_native, name, self._timed(function))

    def _timed(self, function):
        def timed(*arguments, **options):
            start = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds += time.perf_counter() - start
            return result

        return timed


def measure(name, dtype, rounds):
    """The best round's seconds and share, and the process's peak megabytes during the job."""
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        job, clock, runs = JOBS[name](dtype, Path(folder)), KernelClock(), []
        if sys.platform == "linux":
            Path("/proc/self/clear_refs").write_text("5")  # forget the peak of making the data
        for _ in range(rounds):
            clock.seconds, start = 0.0, time.perf_counter()
            job()
            seconds = time.perf_counter() - start
            runs.append((seconds, clock.seconds / seconds))
    return *min(runs), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def in_a_process(name, options, package=None):
    line = [sys.executable, __file__, "--measure", name, "--dtype", options.dtype]
    environment = os.environ | ({"PYTHONPATH": str(package)} if package else {})
    output = subprocess.run(line, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output)


def main(options):
    print("| job | ms | in the kernels | peak MB | over the other version's time |")
    print("|---|---|---|---|---|")
    for name in options.only:
        own, other = [], []
        for _ in range(options.turns):
            own.append(in_a_process(name, options))
            if options.against:
                other.append(in_a_process(name, options, options.against))
        seconds, share, megabytes = min(own)
        ratio = f"{seconds / min(other)[0]:.2f}" if other else "-"
        row = f"| {name} | {1e3 * seconds:,.0f} | {share:.0%} | {megabytes:.0f} | {ratio} |"
        print(row, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--against", type=Path, metavar="FOLDER")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--measure", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure, options.dtype, rounds=6)))
    else:
        main(options)
