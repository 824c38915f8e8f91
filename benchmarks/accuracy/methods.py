"""Every method, at its defaults, against unweighted linear models.

python benchmarks/accuracy/methods.py [--data FOLDER] [--only TABLE ...]
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import tasks
from sklearn.base import clone
from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stablefit as sf

OLS = LinearRegression()
LOGISTIC = sf.DWRClassifier(min_ess=1)  # uniform weights, and the others' penalty


def reweighted(model):
    weighers = {"Global": sf.GlobalBalancer(), "SRDO": sf.SRDO(), "DVD": sf.DVD()}
    return {name: sf.Reweighted(model, weigher) for name, weigher in weighers.items()}


def regressors():
    return {
        "OLS": OLS,
        "Ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 4, 13))),
        "Lasso": make_pipeline(StandardScaler(), LassoCV(max_iter=100_000)),
        "Stable": sf.StableRegressor(),
        "DWR": sf.DWRRegressor(),
        **reweighted(OLS),
        "Selector": make_pipeline(sf.StableSelector(task="regression"), OLS),
        "HRM": sf.HRMRegressor(),
    }


def classifiers():
    return {
        "Logistic": LOGISTIC,
        "Stable": sf.StableClassifier(),
        "DWR": sf.DWRClassifier(),
        **reweighted(LOGISTIC),
        "CRLR": sf.CRLRClassifier(),
        "Selector": make_pipeline(sf.StableSelector(), LOGISTIC),
        "HRM": sf.HRMClassifier(),
        "DGBR": sf.torch.DGBR(),
        "DGBR, uniform": sf.torch.DGBR(min_ess=1),
    }


def table(*header):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    return lambda *cells: print(f"| {' | '.join(map(str, cells))} |", flush=True)


def errors(name, model, train, test, metric):
    """The mean and the worst over the test environments. DVD sees their rows, but no targets."""
    X, y, environments = test
    if name == "HRM" and X.shape[1] > 256:
        return np.nan, np.nan
    others = [X[environments == label] for label in np.unique(environments)]
    model = clone(model).fit(*train, **({"environments": others} if name == "DVD" else {}))
    result = sf.metrics.environment_errors(y, model.predict(X), environments, metric=metric)
    return result.mean, result.worst


def compare(models, named_tasks, metric):
    row = table("task", *models)
    for task, splits in named_tasks.items():
        scores = [[errors(*item, *split, metric) for item in models.items()] for split in splits]
        first, *others = np.mean(scores, axis=0)
        if metric == "rmse":
            cells = [" / ".join(f"{v:.3f}" for v in first)]
            cells += [" / ".join(f"{v:.2f}" for v in other / first) for other in others]
        else:
            cells = [" / ".join(f"{100 * v:.1f}" for v in pair) for pair in (first, *others)]
        row(task, *(cell.replace("nan / nan", "too wide") for cell in cells))


SIMULATIONS = {
    "Selection, r = 1.7": tasks.simulation,
    "Selection, r = 2.5": partial(tasks.simulation, 2.5),
    "Selection, 4,000 × 20": partial(tasks.simulation, n=4000, p=20),
    "Selection, `s_to_v`": partial(tasks.simulation, structure="s_to_v"),
    "Selection, `v_to_s`": partial(tasks.simulation, structure="v_to_s"),
}


def regression(folder):
    named = {name: make() for name, make in SIMULATIONS.items()} | {
        "Anti-causal": tasks.anticausal()
    }
    compare(regressors(), named, "rmse")


def classification(folder):
    seeds = tasks.SEEDS[:10]
    named = {
        f"Selection, r = {r}": tasks.signs(tasks.simulation(r, seeds=seeds)) for r in (1.7, 2.5)
    }
    if folder:
        named["Office-Caltech"] = tasks.office(folder)
    compare(classifiers(), named, "error_rate")


def selection(folder):
    row = table("seeds within 5% of the oracle", "Stable", "Selector", "HRM")
    named = {name: (make(), None) for name, make in SIMULATIONS.items()}
    named["Selection, two environments"] = tasks.mixed(), None
    for count in (1, 3, 5):
        named[f"Anti-causal, {count} of 10 columns effects"] = tasks.anticausal(count), 10 - count
    for name, (splits, n_causes) in named.items():
        counts = np.zeros(3, int)
        for (X, y), (X_test, *test) in splits:
            causes = np.s_[:, : n_causes or X.shape[1] // 2]
            oracle = errors("", OLS, (X[causes], y), (X_test[causes], *test), "rmse")[1]
            models = (regressors()[name] for name in ("Stable", "Selector", "HRM"))
            counts += [
                errors("", m, (X, y), (X_test, *test), "rmse")[1] <= 1.05 * oracle for m in models
            ]
        row(name, *counts)


def bundles(folder):
    row = table("weights", "RMSE of the treatments' effects")
    truth, scores = np.repeat([1 / 3, 0], 6), {"None": [], "VSR": []}
    for seed in tasks.SEEDS:
        X, treatments, outcome = sf.datasets.make_bundle_treatments(random_state=seed)
        for name, w in [("None", None), ("VSR", sf.VSR().fit(X, treatments).weights_)]:
            effects = clone(OLS).fit(treatments, outcome, w).coef_
            scores[name].append(np.sqrt(np.mean((effects - truth) ** 2)))
    for name, values in scores.items():
        row(name, f"{np.mean(values):.3f}")


if __name__ == "__main__":
    tables = {f.__name__: f for f in (regression, classification, selection, bundles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="see docs/results/tables.md")
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    options = parser.parse_args()
    for name in options.only:
        tables[name](options.data)
