"""Figures of what a weigher did."""

from typing import Protocol, runtime_checkable

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from stablefit._estimators.foreign import last_step
from stablefit._utils.types import Array
from stablefit._utils.validation import check_number, check_weights
from stablefit._weighers.drift import Drift
from stablefit._weighers.report import Report
from stablefit.plot._style import AFTER, BEFORE, label, panel

_MOST_NAMES = 40
_PALE = 0.3  # an opacity


@runtime_checkable
class _HasReport(Protocol):
    def report(self) -> object: ...


@runtime_checkable
class _HasWeights(Protocol):
    weights_: Array


@runtime_checkable
class _HasESS(Protocol):
    ess_: float


def correlations(weigher: object) -> Figure:
    """The correlation matrix before and after weighting, side by side.

    Pairs that the weigher was not asked to decorrelate are pale, unless there are no others.

    Parameters
    ----------
    weigher : fitted weigher or reweighted model, its report, or the result of its ``drift``

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> figure = sf.plot.correlations(sf.Decorrelator().fit(X))
    >>> [panel.get_title() for panel in figure.axes[:2]]
    ['Before', 'After']
    """
    report = _report(weigher)
    count = len(report.names)
    side = min(4 + 0.08 * count, 6.5)
    figure, axes = pyplot.subplots(
        1, 2, figsize=(2 * side, side), sharey=True, layout="constrained"
    )
    matrices = {"Before": report.correlation_before, "After": report.correlation_after}
    opacity = np.where(report._targeted, 1, _PALE) if report._targeted.any() else 1.0
    for heat, (title, matrix) in zip(axes, matrices.items(), strict=True):
        image = heat.imshow(
            np.ma.array(matrix, mask=np.eye(count, dtype=bool)),
            alpha=opacity,
            cmap="RdBu_r",
            vmin=-1,
            vmax=1,
            aspect="auto",
        )
        heat.set_title(title)
        if count <= _MOST_NAMES:
            names = [label(name) for name in report.names]
            heat.set_xticks(range(count), names, rotation=90, fontsize=8)
            heat.set_yticks(range(count), names, fontsize=8)
    figure.colorbar(image, ax=axes, label="correlation", shrink=0.8)
    return figure


def love(weigher: object, *, count: int = 20) -> Figure:
    """A love plot: each pair's absolute correlation before and after weighting.

    For a balancer it shows each covariate's absolute standardised difference.

    Parameters
    ----------
    weigher : fitted weigher or reweighted model, its report, or the result of its ``drift``
    count : int, default=20
        How many pairs to show. Those with the largest correlation, before or after, come first.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> figure = sf.plot.love(sf.Decorrelator().fit(X), count=3)
    >>> len(figure.axes[0].get_yticklabels())
    3
    """
    check_number(count, "count", 1, 500, integer=True)
    report = _report(weigher)
    if balance := report.balance:
        before, after = np.abs(balance.smd_before), np.abs(balance.smd_after)
    else:
        first, second = np.nonzero(np.triu(report._targeted, 1))
        before, after = (
            np.abs(m[first, second]) for m in (report.correlation_before, report.correlation_after)
        )
    shown = np.argsort(-np.maximum(before, after), kind="stable")[:count]
    figure, axes = panel(7, 1.3 + 0.24 * len(shown))
    rows = np.arange(len(shown))
    axes.hlines(rows, before[shown], after[shown], color="#dddddd", zorder=0)
    axes.plot(before[shown], rows, "o", color=BEFORE, label="before", clip_on=False)
    axes.plot(after[shown], rows, "D", color=AFTER, markersize=5, label="after", clip_on=False)
    if balance:
        names, measure = [label(balance.names[j]) for j in shown], balance.measure
        axes.axvline(balance.tolerance, color="black", linewidth=0.6, linestyle="--")
    else:
        pairs = ((report.names[first[i]], report.names[second[i]]) for i in shown)
        names, measure = [f"{label(a)} ~ {label(b)}" for a, b in pairs], "correlation"
    axes.set_yticks(rows, names, fontsize=9)
    axes.set(xlabel=f"absolute {measure}", xlim=(0, None), ylim=(max(len(shown), 1) - 0.5, -0.5))
    if len(shown) == 0:
        axes.set_title("There was no pair of columns to decorrelate", loc="left")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def weights(weigher: object) -> Figure:
    """A histogram of the weights, with their effective sample size.

    Parameters
    ----------
    weigher : fitted weigher or reweighted model, the result of its ``drift``, or weights

    Examples
    --------
    >>> figure = sf.plot.weights(np.array([0.5, 0.5, 1.5, 1.5]))
    >>> figure.axes[0].get_title("left")
    'Effective sample size 80.0%'
    """
    model = weigher.weights if isinstance(weigher, Drift) else last_step(weigher)
    given = model.weights_ if isinstance(model, _HasWeights) else model
    if np.ndim(given) != 1 or len(given) == 0:
        raise ValueError("weigher must have weights_, or be a vector of weights.")
    values, largest = check_weights(given, len(given), "weights")
    if isinstance(model, _HasESS) and model.ess_:
        ess = model.ess_
    else:
        relative = values / largest
        ess = np.mean(relative) ** 2 / np.mean(relative**2)
    counts, edges = np.histogram(values, 50, (0, 1.02 * largest))
    figure, axes = panel(7, 3)
    axes.stairs(100 * counts / len(values), edges, fill=True, color=AFTER)
    axes.set(xlabel="weight", ylabel="% of rows", xlim=(0, None))
    axes.set_title(f"Effective sample size {ess:.1%}", loc="left")
    return figure


def _report(weigher: object) -> Report:
    if isinstance(weigher, Drift):
        if weigher._report is None:
            raise ValueError("No row had a weight, so there is nothing to draw.")
        return weigher._report
    weigher = last_step(weigher)
    report = weigher.report() if isinstance(weigher, _HasReport) else weigher
    if not isinstance(report, Report):
        raise ValueError(f"Expected a fitted weigher or its report; got {type(weigher).__name__}.")
    return report
