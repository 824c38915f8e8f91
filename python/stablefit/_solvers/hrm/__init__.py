"""Heterogeneous risk minimisation (HRM), in the terms of `_solvers.evidence`.

- `evidence.mixture` finds latent environments, in which columns follow the target differently.
- `gates` chooses the columns with which one linear model suits all of those environments.
- `search` alternates those two steps, and `verdict` decides whether to drop what they propose.

Here a column is named by its place in u.
"""
