"""Simulations in which a correlation that holds in training breaks at test time."""

from stablefit.datasets._selection import make_selection_bias, make_selection_bias_environments

__all__ = ["make_selection_bias", "make_selection_bias_environments"]
