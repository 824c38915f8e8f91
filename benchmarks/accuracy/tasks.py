"""The tasks of the accuracy benchmarks. Each yields (X, y) and (X, y, environments) pairs."""

import numpy as np
from scipy.io import loadmat

import stablefit as sf

SEEDS = range(1000, 1020)  # no default was chosen on these


def simulation(r=1.7, structure="independent", n=2000, p=10, seeds=SEEDS):
    options = {"n_features": p, "structure": structure}
    for seed in seeds:
        # Rows are slow to draw at 20 columns, so those seeds share one test set.
        if p == 10 or seed == seeds[0]:
            test = sf.datasets.make_selection_bias_environments(**options, random_state=seed)
        yield sf.datasets.make_selection_bias(n, r=r, **options, random_state=seed), test


def signs(splits):
    for (X, y), (X_test, y_test, environments) in splits:
        yield (X, y > 0), (X_test, y_test > 0, environments)


def anticausal(n_effects=1):
    for seed in SEEDS:
        train, test = sf.datasets.make_anticausal(
            1200, 10 - n_effects, n_effects, random_state=seed
        )
        yield train[:2], test


def mixed():
    for seed in SEEDS:
        train, test = sf.datasets.make_mixed_selection_bias(random_state=seed)
        yield train[:2], test


def _split(X, y, environments, training):
    X, y, environments = np.asarray(X, float), np.asarray(y), np.asarray(environments)
    own = environments == training
    yield (X[own], y[own]), (X[~own], y[~own], environments[~own])


def office(folder):
    paths = sorted((folder / "office_caltech_surf").glob("*.mat"))
    domains = {path.name.split("_")[0]: loadmat(path) for path in paths}
    counts, labels = (np.vstack([d[key] for d in domains.values()]) for key in ("fts", "labels"))
    names = np.repeat(list(domains), [len(d["fts"]) for d in domains.values()])
    return _split(counts / counts.sum(axis=1, keepdims=True), labels[:, 0], names, "amazon")
