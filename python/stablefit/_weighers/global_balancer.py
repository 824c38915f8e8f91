from dataclasses import dataclass

import numpy as np

from stablefit._data.features import halves_map, odds, standardise
from stablefit._solvers.dual import Terms
from stablefit._weighers.column_stats import ColumnStats, between_groups
from stablefit._weighers.dual import DualWeigher, PairProblem
from stablefit._weighers.fit import FitInput, Fitted


@dataclass(kw_only=True, eq=False, repr=False)
class GlobalBalancer(DualWeigher):
    """Row weights under which each column, taken as a treatment, is balanced in all the others.

    A column with more than two values is first split at its median. The loss sums, over the
    ordered pairs, the squared difference in one column's mean between the two sides of the other.

    Parameters
    ----------
    tol : float, default=1e-6
    min_ess, min_weight, max_weight, max_iter, random_state, device, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    References
    ----------
    Kuang, Cui, Athey and others. Stable Prediction across Unknown Environments. KDD, 2018.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.GlobalBalancer().fit(X > 0).ess_ >= 0.5
    True
    """

    tol: float = 1e-6

    def _solve(self, data: FitInput) -> Fitted:
        stats = self._measure(data.rows, data.schema)
        return self._fit_pairs(stats, balancing_problem(stats), data.limits)


def balancing_problem(stats: ColumnStats) -> PairProblem:
    halves, schema = halves_map(stats.landmarks), stats.schema
    share, factor, correlation = standardise(stats.rows.moments(halves), schema.names)
    # The difference of means is C_jk / v_j, and the solver's term is C_jk / √(v_j v_k).
    variance = np.where(factor > 0, share * (1 - share), 1)
    ratios = (variance / variance[:, None] + variance[:, None] / variance) / 2
    pairs = stats.pairs(ratios * between_groups(schema.sources), correlation)
    weights = pairs.weights * ((factor > 0) & (factor[:, None] > 0))
    largest = weights.max() or 1
    factors = np.array([variance, 1 / variance / largest])
    terms = Terms(weights / largest, odds(share), correlation, factors)
    return PairProblem(halves.standardised(share, factor), terms, pairs)
