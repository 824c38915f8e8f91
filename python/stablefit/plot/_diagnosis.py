"""The figure of what `diagnose` found."""

from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib.figure import Figure

from stablefit._estimators.diagnosis import Diagnosis
from stablefit._utils.validation import check_number
from stablefit.plot._style import AFTER, BEFORE, label, panel

_COLOURS = {"leak": "#7b3294", "unstable": "#c8401e", "kept": BEFORE}


@runtime_checkable
class _Diagnosed(Protocol):
    diagnosis_: Diagnosis


def diagnosis(result: object, *, count: int = 20) -> Figure:
    """Each column's effect, with unstable ones and leaks marked, and a dot for each environment.

    Parameters
    ----------
    result : the result of `stablefit.diagnose`, or a fitted `StableRegressor` or `StableClassifier`
    count : int, default=20
        The most columns to show: the marked ones, and then the strongest.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> figure = sf.plot.diagnosis(sf.diagnose(X, y))
    >>> [text.get_text() for text in figure.legends[0].texts]
    ['unstable', 'kept']
    """
    check_number(count, "count", 1, integer=True)
    found = result.diagnosis_ if isinstance(result, _Diagnosed) else result
    if not isinstance(found, Diagnosis):
        raise ValueError("result must come from diagnose, or be a fitted StableRegressor.")
    groups = dict.fromkeys(found.unstable, "unstable") | dict.fromkeys(found.leaks, "leak")
    shown = sorted(found.columns.items(), key=lambda c: (c[0] not in groups, -abs(c[1].effect)))
    shown = shown[:count]
    figure, axes = panel(7, 1.4 + 0.28 * len(shown))
    for name, colour in _COLOURS.items():
        bars = [
            (i, f.effect) for i, (key, f) in enumerate(shown) if groups.get(key, "kept") == name
        ]
        if bars:
            axes.barh(*np.transpose(bars), color=colour, label=name)
    if dots := [(effect, i) for i, (_, f) in enumerate(shown) for effect in f.effects.values()]:
        axes.plot(*np.transpose(dots), "o", color=AFTER, markersize=4, label="in one environment")
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(shown)), [label(name) for name, _ in shown])
    for text, (key, _) in zip(axes.get_yticklabels(), shown, strict=True):
        if key in groups:  # its bar may be too short to see
            text.set(color=_COLOURS[groups[key]], weight="bold")
    axes.invert_yaxis()
    axes.set(xlabel="effect, in standard deviations of the target")
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure
