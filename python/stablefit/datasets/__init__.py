"""Data in which a correlation that holds in training breaks at test time."""

from stablefit.datasets._bundles import make_bundle_treatments
from stablefit.datasets._folders import load_image_folder
from stablefit.datasets._heterogeneous import make_anticausal, make_mixed_selection_bias
from stablefit.datasets._selection import make_selection_bias, make_selection_bias_environments
from stablefit.datasets._shortcuts import make_context_digits, make_nonlinear_shortcut
from stablefit.datasets._splits import (
    split_adversarial,
    split_combined,
    split_compositional,
    split_flexible,
    split_proportional,
    split_unbalanced,
)

__all__ = [
    "load_image_folder",
    "make_anticausal",
    "make_bundle_treatments",
    "make_context_digits",
    "make_mixed_selection_bias",
    "make_nonlinear_shortcut",
    "make_selection_bias",
    "make_selection_bias_environments",
    "split_adversarial",
    "split_combined",
    "split_compositional",
    "split_flexible",
    "split_proportional",
    "split_unbalanced",
]
