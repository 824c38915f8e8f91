"""The classes of stablefit's warnings, for `warnings.simplefilter` to silence or to make fatal."""

from stablefit._utils.convergence import ConvergenceWarning
from stablefit._utils.warning_classes import (
    BalanceWarning,
    ColumnWarning,
    DriftWarning,
    EstimateWarning,
    FallbackWarning,
    InputWarning,
    OutputWarning,
    OverfitWarning,
    RepairWarning,
    SelectionWarning,
    StablefitWarning,
    UnseenLevelWarning,
)

__all__ = [
    "BalanceWarning",
    "ColumnWarning",
    "ConvergenceWarning",
    "DriftWarning",
    "EstimateWarning",
    "FallbackWarning",
    "InputWarning",
    "OutputWarning",
    "OverfitWarning",
    "RepairWarning",
    "SelectionWarning",
    "StablefitWarning",
    "UnseenLevelWarning",
]
