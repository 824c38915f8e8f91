"""Optimisation on top of the kernels. Nothing here knows about frames or estimators."""
