"""Stable learning on compiled kernels."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from stablefit import baselines, datasets, kernels, metrics
from stablefit._estimators.crlr import CRLRClassifier
from stablefit._estimators.dwr import DWRClassifier, DWRRegressor
from stablefit._estimators.hrm import HRMClassifier, HRMRegressor
from stablefit._estimators.path import ess_grid, ess_path
from stablefit._estimators.reweighted import Reweighted
from stablefit._estimators.robust import SALRegressor
from stablefit._estimators.selector import StableSelector
from stablefit._runtime import __version__, build_info
from stablefit._stream import Stream
from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.dvd import DVD
from stablefit._weighers.global_balancer import GlobalBalancer
from stablefit._weighers.srdo import SRDO
from stablefit._weighers.storage import load
from stablefit._weighers.vsr import VSR

__all__ = [
    "DVD",
    "SRDO",
    "VSR",
    "CRLRClassifier",
    "ConfounderBalancer",
    "DWRClassifier",
    "DWRRegressor",
    "Decorrelator",
    "GlobalBalancer",
    "HRMClassifier",
    "HRMRegressor",
    "Reweighted",
    "SALRegressor",
    "StableSelector",
    "Stream",
    "__version__",
    "baselines",
    "build_info",
    "datasets",
    "ess_grid",
    "ess_path",
    "kernels",
    "load",
    "metrics",
]


def __getattr__(name: str) -> _ModuleType:
    """Import on first use the modules that are slow to load and need extras."""
    if name in ("distributed", "plot", "torch"):
        return _import_module(f"stablefit.{name}")
    raise AttributeError(f"module 'stablefit' has no attribute {name!r}")
