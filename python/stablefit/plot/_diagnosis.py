"""The figure of what `diagnose` found."""

from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib.figure import Figure

from stablefit._estimators.diagnosis import Diagnosis
from stablefit._utils.validation import check_number
from stablefit.plot._style import AFTER, BEFORE, label, panel

_UNSTABLE = "#c8401e"


@runtime_checkable
class _Diagnosed(Protocol):
    diagnosis_: Diagnosis


def diagnosis(result: object, *, count: int = 20) -> Figure:
    """Each column's effect, with the unstable ones marked, and a dot for each given environment.

    Parameters
    ----------
    result : the result of `stablefit.diagnose`, or a fitted `StableRegressor` or `StableClassifier`
    count : int, default=20
        The most columns to show: the unstable ones, and then the strongest.
    """
    check_number(count, "count", 1, integer=True)
    found = result.diagnosis_ if isinstance(result, _Diagnosed) else result
    if not isinstance(found, Diagnosis):
        raise ValueError("result must come from diagnose, or be a fitted StableRegressor.")
    shown = sorted(found.columns.items(), key=lambda c: (not c[1].kind, -abs(c[1].effect)))[:count]
    figure, axes = panel(7, 1.4 + 0.28 * len(shown))
    for unstable, colour, name in [(True, _UNSTABLE, "unstable"), (False, BEFORE, "kept")]:
        if bars := [(i, f.effect) for i, (_, f) in enumerate(shown) if bool(f.kind) == unstable]:
            axes.barh(*np.transpose(bars), color=colour, label=name)
    if dots := [(effect, i) for i, (_, f) in enumerate(shown) for effect in f.effects.values()]:
        axes.plot(*np.transpose(dots), "o", color=AFTER, markersize=4, label="in one environment")
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(shown)), [label(name) for name, _ in shown])
    axes.invert_yaxis()
    axes.set(xlabel="effect, in standard deviations of the target")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure
