"""Figures. Each function returns a matplotlib Figure, to show or to save."""

from stablefit._utils.extras import require as _require

_require("matplotlib", "plot", "stablefit.plot")

from stablefit.plot._contexts import contexts
from stablefit.plot._diagnosis import diagnosis
from stablefit.plot._models import coefficient_path, environment_errors
from stablefit.plot._saliency import saliency_maps
from stablefit.plot._weights import correlations, love, weights

__all__ = [
    "coefficient_path",
    "contexts",
    "correlations",
    "diagnosis",
    "environment_errors",
    "love",
    "saliency_maps",
    "weights",
]
