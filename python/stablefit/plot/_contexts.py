"""The classes in each context."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from stablefit._estimators.context_classifier import ContextClassifier
from stablefit._weighers.context_report import ContextReport
from stablefit._weighers.offsets import ContextOffsets
from stablefit.plot._style import BEFORE, label, panel

_MOST_CLASSES, _MOST_CONTEXTS = 9, 40


def contexts(fitted: ContextOffsets | ContextClassifier | ContextReport) -> Figure:
    """A bar for each context, split by class. Without a shortcut, all look like the one at the top.

    Parameters
    ----------
    fitted : a fitted `ContextOffsets` or `ContextClassifier`, or its report
        The 40 largest contexts are shown, and the nine largest classes have colours of their own.

    Examples
    --------
    >>> style, y = [[0.0]] * 8 + [[1.0]] * 8, ["cow"] * 7 + ["camel"] * 9
    >>> figure = sf.plot.contexts(sf.ContextOffsets().fit(style, y))
    >>> [text.get_text() for text in figure.legends[0].texts]
    ['camel', 'cow']
    """
    report = fitted.report() if isinstance(fitted, ContextOffsets | ContextClassifier) else fitted
    if not isinstance(report, ContextReport):
        raise ValueError("fitted must be a fitted ContextOffsets or ContextClassifier.")
    shown = np.sort(np.argsort(-report.counts.sum(axis=1), kind="stable")[:_MOST_CONTEXTS])
    named = np.sort(np.argsort(-report.counts.sum(axis=0), kind="stable")[:_MOST_CLASSES])
    counts = np.vstack([report.counts.sum(axis=0), report.counts[shown]])
    shares, places = counts / counts.sum(axis=1, keepdims=True), np.arange(len(counts))
    colours = np.delete(colormaps["tab10"](range(10)), 7, axis=0)  # grey is for the other classes
    figure, axes = panel(7, 1.6 + 0.28 * len(counts))
    left, bars, names = np.zeros(len(counts)), [], [label(report.classes[k]) for k in named]
    for k, colour in zip(named, colours, strict=False):
        bars.append(axes.barh(places, shares[:, k], left=left, color=colour))
        left = left + shares[:, k]
    if len(named) < len(report.classes):
        bars.append(axes.barh(places, 1 - left, left=left, color=BEFORE))
        names.append("other classes")
    kind = "" if report.n_given else "cluster "
    rows = ["all rows", *(kind + label(report.contexts[i]) for i in shown)]
    axes.set_yticks(
        places, [f"{name} ({n:,.0f})" for name, n in zip(rows, counts.sum(axis=1), strict=True)]
    )
    axes.invert_yaxis()
    axes.set(xlabel="share of the rows", xlim=(0, 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(
        [bar[0] for bar in bars], names, loc="outside upper right", ncols=5, frameon=False
    )
    return figure
