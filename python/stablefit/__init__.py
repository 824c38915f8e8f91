"""Stable learning on compiled kernels. Each name is imported when it is first used."""

import sys as _sys
from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from stablefit._backend import _native as _native

_HOMES = {
    "_backend.info": ["__version__", "build_info"],
    "_estimators.context_classifier": ["ContextClassifier"],
    "_estimators.crlr": ["CRLRClassifier"],
    "_estimators.diagnose": ["diagnose"],
    "_estimators.dwr": ["DWRClassifier", "DWRRegressor"],
    "_estimators.hrm": ["HRMClassifier", "HRMRegressor"],
    "_estimators.path": ["ess_grid", "ess_path"],
    "_estimators.repair": ["ColumnRepair"],
    "_estimators.reweighted": ["Reweighted"],
    "_estimators.robust": ["SALRegressor"],
    "_estimators.selector": ["StableSelector"],
    "_estimators.stable": ["StableClassifier", "StableRegressor"],
    "_io.stream": ["Stream"],
    "_weighers.balancer": ["ConfounderBalancer"],
    "_weighers.decorrelator": ["Decorrelator"],
    "_weighers.dvd": ["DVD"],
    "_weighers.global_balancer": ["GlobalBalancer"],
    "_weighers.offsets": ["ContextOffsets"],
    "_weighers.srdo": ["SRDO"],
    "_weighers.storage": ["load"],
    "_weighers.target": ["TargetBalancer"],
    "_weighers.vsr": ["VSR"],
}
_MODULES = ["baselines", "datasets", "exceptions", "kernels", "metrics"]
_NEED_EXTRAS = ["distributed", "plot", "spark", "torch"]
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> object:
    if name in _MODULES or name in _NEED_EXTRAS:
        return _import_module(f"stablefit.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(_import_module(f"stablefit.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module 'stablefit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


class _Moved(_ModuleType):
    """A module of `_data` under the name that the first release's pickles give it."""

    def __getattr__(self, name: str) -> object:
        if not name[0].isupper():
            raise AttributeError(name)
        return getattr(_import_module(self.__name__.replace("._", "._data.")), name)


_sys.modules.update({name: _Moved(name) for name in ("stablefit._features", "stablefit._schema")})
