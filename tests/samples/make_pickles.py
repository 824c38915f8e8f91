"""Pickle every kind of fitted estimator, with its results: python make_pickles.py FILE

Run it with a release installed. `tests/test_released.py` then holds later code to those results.
"""

import gzip
import pickle
import sys

import numpy as np
import pandas as pd

import stablefit as sf


def data():
    """A table with a category and a column that is an effect of y, y, and two environments."""
    waves = np.sin(np.arange(1, 401)[:, None] ** 1.5 * [1, 2, 3, 4, 5])
    a, b, c = waves[:, :3].cumsum(axis=1).T
    y, minority = a - b + 0.5 * waves[:, 3], np.arange(400) % 5 == 0
    effect = np.where(minority, -y, y) + 0.1 * waves[:, 4]
    X = pd.DataFrame({"a": a, "b": b, "effect": effect, "site": np.where(c > 0, "p", "q")})
    return X, y, minority * 1


def fitted():
    X, y, environments = data()
    rff = sf.Decorrelator(features="rff", n_frequencies=2, random_state=0)
    weighers = [sf.Decorrelator(), rff, sf.GlobalBalancer(), sf.SRDO(), sf.VSR()]
    regressors = [sf.DWRRegressor(), sf.HRMRegressor(), sf.baselines.DRO(), sf.baselines.EIIL()]
    classifiers = [sf.DWRClassifier(), sf.HRMClassifier(), sf.CRLRClassifier()]
    return [
        *(weigher.fit(X, y > 0) for weigher in weighers),
        sf.ConfounderBalancer().fit(X[["a", "site"]], y > 0, 1 + environments),
        sf.Decorrelator().fit(sf.Stream(X, na_values="-999")),
        sf.DVD().fit(X, environments=environments),
        *(model.fit(X, y) for model in [*regressors, sf.StableSelector()]),
        *(model.fit(X, y, environments) for model in [sf.SALRegressor(), sf.baselines.IRM()]),
        *(model.fit(X, y > 0) for model in [*classifiers, sf.torch.DGBR(max_iter=5)]),
        sf.Reweighted(sf.DWRRegressor(min_ess=1)).fit(X, y),
    ]


def result(model):
    X, y, _ = data()
    X = X[list(model.feature_names_in_)]
    if hasattr(model, "weigh"):
        return model.weigh(X, y > 0)
    if not hasattr(model, "predict"):
        return model.transform(X).select_dtypes("number").to_numpy()
    return getattr(model, "predict_proba", model.predict)(X)


if __name__ == "__main__":
    saved = [(type(model).__name__, pickle.dumps(model), result(model)) for model in fitted()]
    with gzip.open(sys.argv[1], "wb") as file:
        pickle.dump(saved, file)
