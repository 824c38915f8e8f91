"""How often `drift` raises a false alarm, and how often it catches a real change.

python benchmarks/accuracy/drift.py [--data FOLDER] [--seed 1] [--batches 20] [--weigher rank]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import real_tables

import stablefit as sf

SIZES = [30, 100, 300, 1000, 10_000]
CHANGED_SIZE, FITTED_SIZE = 300, 5000
LEAST_CORRELATION = 0.3  # of the pair to reverse
MOST_TIES = 0.9  # in the column to stick. A column of nearly one value may be stuck by chance.


def tables(folder, rng):
    flags = rng.random((FITTED_SIZE, 20)) < 0.03
    yield "rare flags", pd.DataFrame(flags * 1.0).add_prefix("flag ")
    shares = 1 / np.arange(1, 41) ** 1.5
    levels = rng.choice(40, (FITTED_SIZE, 2), p=shares / shares.sum())
    frame = pd.DataFrame(levels, columns=["site", "product"]).astype(str)
    yield "rare levels", frame.assign(size=levels[:, 0] + rng.lognormal(0, 1.5, FITTED_SIZE))
    for name, task in real_tables.TASKS.items():
        if (whole := real_tables.load(task, folder)) is not None:
            yield name, whole.X.sample(min(len(whole.X), FITTED_SIZE), random_state=rng)


def fitted_drift(kind, X, rng):
    """The weigher's `drift`, as a function of rows of X that have kept their index."""
    numbers = X.select_dtypes("number")
    if kind in ("rank", "linear") or numbers.shape[1] == 0:
        return sf.Decorrelator(features="linear" if kind == "linear" else "rank").fit(X).drift
    first = numbers.iloc[:, 0].rank(pct=True)
    chosen = pd.Series(rng.random(len(X)) < 0.2 + 0.6 * first, X.index)
    if kind == "target":
        return sf.TargetBalancer().fit(X, target=X[chosen]).drift
    balancer = sf.ConfounderBalancer(estimand=kind).fit(X, chosen)
    return lambda rows: balancer.drift(rows, chosen[rows.index])


def changes(X, rng):
    """Ways to damage a batch. Each but the reversal takes a column at random."""
    numbers = X.select_dtypes("number").loc[:, lambda frame: frame.std() > 0]
    loose = [name for name in X if X[name].value_counts(normalize=True).max() < MOST_TIES]

    def moved(rows):
        name = rng.choice(numbers.columns)
        return rows.assign(**{name: rows[name] + rng.choice([-1, 1]) * X[name].std()})

    def stuck(rows):
        name = rng.choice(loose)
        return rows.assign(**{name: rows[name].iloc[0]})

    found = {"moved": moved} if numbers.shape[1] else {}
    sizes = numbers.corr().abs() - np.eye(numbers.shape[1])
    if numbers.shape[1] > 1 and sizes.max(axis=None) > LEAST_CORRELATION:
        name = sizes.max().idxmax()
        mirrored = X[name].min() + X[name].max() if X[name].nunique() == 2 else 2 * X[name].mean()
        found["reversed"] = lambda rows: rows.assign(**{name: mirrored - rows[name]})
    return found | ({"stuck": stuck} if loose else {})


def rates(drift, X, n_batches, rng):
    def share(size, change, attribute):
        batches = (X.sample(size, replace=True, random_state=rng) for _ in range(n_batches))
        return np.mean([bool(getattr(drift(change(rows)), attribute)) for rows in batches])

    found = {f"false at {size}": share(size, lambda rows: rows, "problems") for size in SIZES}
    for name, change in changes(X, rng).items():
        found[name] = share(CHANGED_SIZE, change, "problems")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of the tables that are files")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--batches", type=int, default=20, help="for each table and size")
    parser.add_argument(
        "--weigher", choices=["rank", "linear", "target", "ate", "att"], default="rank"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore", sf.exceptions.StablefitWarning)
    rng, results = np.random.default_rng(options.seed), {}
    for name, X in tables(options.data, rng):
        drift = fitted_drift(options.weigher, X, rng)
        results[name] = rates(drift, X, options.batches, rng)
    table = pd.DataFrame(results).T
    if options.weigher not in ("rank", "linear"):  # a balancer leaves those correlations alone
        table = table.drop(columns="reversed")
    summary = table.agg(["mean", "min", "max"])
    print((100 * pd.concat([table, summary])).round(1).to_string())


if __name__ == "__main__":
    main()
