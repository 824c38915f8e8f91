"""Stable learning on compiled kernels."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from stablefit import baselines, datasets, kernels, metrics
from stablefit._estimators.dwr import DWRClassifier, DWRRegressor
from stablefit._estimators.hrm import HRMClassifier, HRMRegressor
from stablefit._estimators.reweighted import Reweighted
from stablefit._estimators.robust import SALRegressor
from stablefit._runtime import __version__, build_info
from stablefit._stream import Stream
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.storage import load

__all__ = [
    "ConfounderBalancer",
    "DWRClassifier",
    "DWRRegressor",
    "Decorrelator",
    "HRMClassifier",
    "HRMRegressor",
    "Reweighted",
    "SALRegressor",
    "Stream",
    "__version__",
    "baselines",
    "build_info",
    "datasets",
    "kernels",
    "load",
    "metrics",
]


def __getattr__(name: str) -> _ModuleType:
    """Import on first use the modules that are slow to load and need extras."""
    if name in ("distributed", "plot", "torch"):
        return _import_module(f"stablefit.{name}")
    raise AttributeError(f"module 'stablefit' has no attribute {name!r}")
