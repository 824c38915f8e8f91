"""The tasks of the accuracy benchmarks. Each yields (X, y) and (X, y, environments) pairs."""

import numpy as np
import pandas as pd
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


def anticausal(seeds=SEEDS):
    for seed in seeds:
        (X, y, _), test = sf.datasets.make_anticausal(random_state=seed)
        yield (X, y), test


def _split(X, y, environments, training):
    X, y, environments = np.asarray(X, float), np.asarray(y), np.asarray(environments)
    own = environments == training
    yield (X[own], y[own]), (X[~own], y[~own], environments[~own])


def king_county(folder, transform=lambda price: price):
    houses = pd.read_csv(folder / "king_county" / "kc_house_data.csv")
    X = houses.drop(columns=["id", "date", "price", "yr_built", "zipcode", "sqft_basement"])
    return _split(X, transform(houses["price"]), houses["yr_built"] // 20 * 20, 1900)


def wine(folder, training):
    paths = {kind: folder / "wine_quality" / f"winequality-{kind}.csv" for kind in ("red", "white")}
    wines = pd.concat({kind: pd.read_csv(path, header=None) for kind, path in paths.items()})
    return _split(wines.iloc[:, :-1], wines.iloc[:, -1], wines.index.get_level_values(0), training)


def bikes(folder):
    hours = pd.read_csv(folder / "bike_sharing" / "hour.csv")
    X = hours.drop(columns=["instant", "dteday", "season", "mnth", "casual", "registered", "cnt"])
    return _split(X, np.log(hours["cnt"]), hours["season"], 1)


def office(folder):
    paths = sorted((folder / "office_caltech_surf").glob("*.mat"))
    domains = {path.name.split("_")[0]: loadmat(path) for path in paths}
    counts, labels = (np.vstack([d[key] for d in domains.values()]) for key in ("fts", "labels"))
    names = np.repeat(list(domains), [len(d["fts"]) for d in domains.values()])
    return _split(counts / counts.sum(axis=1, keepdims=True), labels[:, 0], names, "amazon")
