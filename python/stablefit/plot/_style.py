"""Colours, labels and axes that the figures share."""

from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stablefit._utils.display import printable

BEFORE, AFTER = "#999999", "#0b6bb5"
_LONGEST = 24


def label(text: object) -> str:
    """A user's text, shortened, that matplotlib will not read as a formula."""
    plain = printable(str(text))
    short = plain if len(plain) <= _LONGEST else f"{plain[: _LONGEST - 9]}…{plain[-8:]}"
    return short.replace("$", r"\$")


def panel(width: float, height: float) -> tuple[Figure, Axes]:
    """A figure with one set of axes. Its size is in inches."""
    figure, axes = pyplot.subplots(figsize=(width, height), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
