"""Stable learning on compiled kernels."""

from stablefit import datasets, kernels, metrics
from stablefit._estimators.dwr import DWRClassifier, DWRRegressor
from stablefit._estimators.reweighted import Reweighted
from stablefit._runtime import __version__, build_info
from stablefit._weighers.decorrelator import Decorrelator

__all__ = [
    "DWRClassifier",
    "DWRRegressor",
    "Decorrelator",
    "Reweighted",
    "__version__",
    "build_info",
    "datasets",
    "kernels",
    "metrics",
]
