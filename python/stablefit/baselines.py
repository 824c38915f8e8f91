"""Linear regressors to compare stable learning with. Each has one parameter that needs a search."""

from stablefit._estimators.robust import DRO, EIIL, IRM

__all__ = ["DRO", "EIIL", "IRM"]
