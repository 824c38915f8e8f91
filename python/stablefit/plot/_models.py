"""Figures of what weights did to a model."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from stablefit._estimators.foreign import last_step
from stablefit._estimators.path import ESSPath
from stablefit.metrics import EnvironmentErrors
from stablefit.plot._style import BEFORE, label, panel

_MOST_NAMED = 10


def environment_errors(errors: Mapping[str, EnvironmentErrors]) -> Figure:
    """Each model's error in each environment.

    Parameters
    ----------
    errors : mapping
        From a model's name to its result from `metrics.environment_errors`.

    Examples
    --------
    >>> errors = sf.metrics.environment_errors([1.0, 2.0], [2.0, 5.0], ["north", "south"])
    >>> figure = sf.plot.environment_errors({"my model": errors})
    >>> figure.axes[0].lines[0].get_ydata()
    array([1., 3.])
    """
    results = list(errors.values()) if isinstance(errors, Mapping) else []
    if not results or not all(isinstance(result, EnvironmentErrors) for result in results):
        raise ValueError("errors must map names to results of metrics.environment_errors.")
    environments = list(dict.fromkeys(name for result in results for name in result.errors))
    figure, axes = panel(7, 3.4)
    lines = []
    for result, marker in zip(results, cycle("osD^v"), strict=False):
        values = [result.errors.get(name, np.nan) for name in environments]
        lines += axes.plot(values, marker=marker, linewidth=1)
    names = [label(name) for name in environments]
    step = 1 + len(names) // 35
    axes.set_xticks(
        range(0, len(names), step), names[::step], rotation=90 if len("".join(names)) > 60 else 0
    )
    axes.set(xlabel="environment", ylabel="error")
    figure.legend(lines, list(map(label, errors)), loc="outside right upper", frameon=False)
    return figure


def coefficient_path(path: ESSPath, *, output: int = 0) -> Figure:
    """A linear model's coefficients as the floor on the ESS falls. Unstable ones head for 0.

    They are multiplied by their columns' standard deviations. The ten that move most are named.

    Parameters
    ----------
    path : the result of `stablefit.ess_path`
    output : int, default=0
        Which row of ``coef_``, for a classifier with several.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> figure = sf.plot.coefficient_path(sf.ess_path(sf.DWRRegressor(), X, y))
    >>> figure.axes[0].get_xlabel()
    'floor on the effective sample size'
    """
    if not (isinstance(path, ESSPath) and hasattr(path, "coef")):
        raise ValueError("path must be the result of ess_path for a linear model.")
    weigher = last_step(path.estimators[0])
    report, coef = weigher.report(), path.coef.reshape(len(path.min_ess), -1, path.coef.shape[-1])
    if output not in range(coef.shape[1]):
        raise ValueError(f"output must be from 0 to {coef.shape[1] - 1}; got {output!r}.")
    width = coef.shape[2]
    values, names = coef[:, output] * report.deviations[-width:], report.names[-width:]
    named = sorted(np.argsort(-np.ptp(values, axis=0))[:_MOST_NAMED], key=lambda j: -values[-1, j])
    figure, axes = panel(7, 3.8)
    axes.axhline(0, color="black", linewidth=0.6)
    if width > len(named):
        axes.plot(path.min_ess, np.delete(values, named, axis=1), color=BEFORE, linewidth=0.5)
    lines = axes.plot(path.min_ess, values[:, named], marker=".")
    axes.invert_xaxis()
    axes.set(xlabel="floor on the effective sample size", ylabel="coefficient × standard deviation")
    figure.legend(lines, [label(names[j]) for j in named], loc="outside right upper", frameon=False)
    return figure
