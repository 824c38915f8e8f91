"""A real apparatus whose sensors were disturbed: each method's error over least squares'.

python benchmarks/accuracy/light_tunnel.py --data FOLDER
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import has_fit_parameter

import stablefit as sf

SENSORS = ["ir_1", "ir_2", "ir_3", "vis_1", "vis_2", "vis_3"]
TRAININGS = {
    "`reference` alone": lambda condition: condition == "reference",
    "all but the `strong` conditions": lambda condition: ~condition.str.contains("strong"),
}


def models():
    return {
        "Plain": LinearRegression(),
        "Repair": make_pipeline(sf.ColumnRepair(), LinearRegression()),
        "Stable": sf.StableRegressor(),
        "HRM": sf.HRMRegressor(),
        "SAL": sf.SALRegressor(),
        "IRM": sf.baselines.IRM(),
        "DVD": sf.Reweighted(LinearRegression(), sf.DVD()),
        "Selector": make_pipeline(sf.StableSelector(task="regression"), LinearRegression()),
        "DWR": sf.DWRRegressor(),
        "DRO": sf.baselines.DRO(),
        "EIIL": sf.baselines.EIIL(),
        "Boosting": HistGradientBoostingRegressor(random_state=0),
    }


def splits(folder, in_training):
    """For each sensor as the target, without the conditions that intervene on it."""
    table = pd.read_csv(folder / "light_tunnel" / "light_tunnel.csv.gz")
    for sensor in SENSORS:
        rows = table[~table["env"].str.contains(sensor)]
        known = in_training(rows["env"])
        yield sensor, rows[known], [batch for _, batch in rows[~known].groupby("env")]


def errors(model, sensor, train, batches):
    """The RMSE in each unseen condition, which is predicted as one batch."""
    columns = train.columns.drop([sensor, "env"])
    given = has_fit_parameter(model, "environments") and train["env"].nunique() > 1
    model.fit(train[columns], train[sensor], **({"environments": train["env"]} if given else {}))
    return [np.sqrt(np.mean((model.predict(b[columns]) - b[sensor]) ** 2)) for b in batches]


def ratios(folder, in_training):
    """For each sensor and method, the mean and the worst error over least squares'."""
    rows = {}
    for sensor, train, batches in splits(folder, in_training):
        for name, model in models().items():
            if name not in ("SAL", "IRM", "DVD") or train["env"].nunique() > 1:
                found = errors(model, sensor, train, batches)
                rows[name, sensor] = {"mean": np.mean(found), "worst": np.max(found)}
    table = pd.DataFrame(rows).T
    return table.div(table.loc["Plain"], level=1).drop("Plain", level=0)


def repairs(folder):
    """How often `ColumnRepair` names the disturbed sensor, and how often anything else."""
    right, disturbed, wrong, total = 0, 0, 0, 0
    for sensor, train, batches in splits(folder, TRAININGS["`reference` alone"]):
        repair = sf.ColumnRepair().fit(train.drop(columns=[sensor, "env"]))
        for batch in batches:
            named = repair.check(batch.drop(columns=[sensor, "env"])).column
            truth = next((name for name in SENSORS if name in batch["env"].iloc[0]), None)
            total, disturbed = total + 1, disturbed + (truth is not None)
            right += truth is not None and named == truth
            wrong += named not in (None, truth)
    print(f"\nIt named {right} of {disturbed} disturbed sensors.")
    print(f"In {wrong} of all {total} batches it named another column.")


def harm():
    """A simulation in which the repair is wrong: a cause has really moved."""
    rng = np.random.default_rng(1000)
    X = rng.standard_normal((4000, 1)) + 0.2 * rng.standard_normal((4000, 4))
    X[2000:, 0] += 1
    y = X.sum(axis=1) + 0.3 * rng.standard_normal(4000)
    repaired, plain = (
        np.sqrt(np.mean((models()[name].fit(X[:2000], y[:2000]).predict(X[2000:]) - y[2000:]) ** 2))
        for name in ("Repair", "Plain")
    )
    print(
        f"\nWhere a cause has moved, the repair has {repaired / plain:.1f} times the plain error."
    )


def eiil(folder):
    """EIIL's errors by its penalty, and how little its environments follow the real conditions."""
    print("\n| EIIL's penalty | training error | unseen conditions | adjusted mutual information |")
    print("|---|---|---|---|")
    for penalty in (0, 1, 100, 10_000):
        logs, agreements = [], []
        for sensor, train, batches in splits(folder, TRAININGS["all but the `strong` conditions"]):
            model = sf.baselines.EIIL(penalty=penalty)
            own, plain = (
                errors(m, sensor, train, [train, *batches]) for m in (model, LinearRegression())
            )
            logs.append(np.log([own[0] / plain[0], np.mean(own[1:]) / np.mean(plain[1:])]))
            agreements.append(adjusted_mutual_info_score(train["env"], model.environments_))
        training, unseen = np.exp(np.mean(logs, axis=0))
        print(f"| {penalty:,} | {training:.2f} | {unseen:.2f} | {np.mean(agreements):.3f} |")


def measure(folder):
    with warnings.catch_warnings(action="ignore", category=sf.exceptions.RepairWarning):
        results = {name: ratios(folder, in_training) for name, in_training in TRAININGS.items()}
    print(f"\n| trained on | {' | '.join(results)} |\n|---|---|---|")
    for name in list(models())[1:]:
        cells = []
        for table in results.values():
            logs = np.log(table.loc[name]) if name in table.index else None
            cells.append("" if logs is None else "{:.2f} / {:.2f}".format(*np.exp(logs.mean())))
        print(f"| {name} | {' | '.join(cells)} |")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="see docs/results/tables.md")
    folder = parser.parse_args().data
    for name, table in measure(folder).items():
        print(f"\nThe worst error for each sensor, from {name}:")
        print(table["worst"].unstack(sort=False).round(2).to_string())
    repairs(folder)
    harm()
    eiil(folder)
