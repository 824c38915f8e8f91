"""Draws the figures of docs/dwr.md: python examples/dwr_figures.py docs"""

import sys
from pathlib import Path

import stablefit as sf

X, y = sf.datasets.make_selection_bias(random_state=0)
X_test, y_test, rates = sf.datasets.make_selection_bias_environments(random_state=0)
models = {"OLS": sf.DWRRegressor(min_ess=1).fit(X, y), "DWR": sf.DWRRegressor().fit(X, y)}
errors = {
    name: sf.metrics.environment_errors(y_test, model.predict(X_test), rates)
    for name, model in models.items()
}
figure = sf.plot.environment_errors(errors)
figure.axes[0].set(xlabel="bias of the test environment (training: 1.7)", ylabel="RMSE")
figure.set_size_inches(6, 2.7)
figure.savefig(Path(sys.argv[1]) / "errors.png", dpi=90)
sf.plot.love(models["DWR"], count=6).savefig(Path(sys.argv[1]) / "love.png", dpi=90)
