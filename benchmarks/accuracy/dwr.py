"""DWR against OLS on the selection-bias simulation.

python benchmarks/accuracy/dwr.py
"""

import numpy as np
import tasks
from sklearn.linear_model import LinearRegression

import stablefit as sf

MODELS = {
    "OLS": LinearRegression(),
    "DWR": sf.DWRRegressor(),
    'DWR, `features="linear"`': sf.DWRRegressor(features="linear"),
    "DWR, `min_ess=0.9`": sf.DWRRegressor(min_ess=0.9),
}


def row(name, splits):
    scores = []
    for train, (X, y, environments) in splits:
        predictions = [model.fit(*train).predict(X) for model in MODELS.values()]
        errors = [sf.metrics.environment_errors(y, p, environments) for p in predictions]
        scores.append([(e.mean, e.std, e.worst) for e in errors])
    ols, *others = np.mean(scores, axis=0)
    cells = [" / ".join(f"{v:.3f}" for v in ols)]
    cells += [" / ".join(f"{v:.2f}" for v in other / ols) for other in others]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print(f"| task | {' | '.join(MODELS)} |\n{'|---' * (len(MODELS) + 1)}|")
    for r, structure in [
        (1.7, "independent"),
        (2.5, "independent"),
        (1.7, "s_to_v"),
        (1.7, "v_to_s"),
    ]:
        row(f"Simulation, {structure}, r = {r}", tasks.simulation(r, structure))
