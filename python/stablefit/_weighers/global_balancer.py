import numpy as np

from stablefit._data.features import FeatureMap, halves_map, odds, standardise
from stablefit._data.table import Table
from stablefit._solvers.dual import Terms
from stablefit._utils.types import Array, Device, Seed
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dual import PairWeigher


class GlobalBalancer(PairWeigher):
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

    def __init__(
        self,
        *,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-6,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    def _problem(self, table: Table, stats: ColumnStats) -> tuple[FeatureMap, Terms, Array]:
        halves, sources = halves_map(stats.landmarks), table.schema.sources
        share, factor, correlation = standardise(stats.rows.moments(halves), table.schema.names)
        # The difference of means is C_jk / v_j, and the solver's term is C_jk / √(v_j v_k).
        variance = np.where(factor > 0, share * (1 - share), 1)
        ratios = (variance / variance[:, None] + variance[:, None] / variance) / 2
        pairs = stats.target(ratios * (sources != sources[:, None]), correlation)
        pairs *= (factor > 0) & (factor[:, None] > 0)
        largest = pairs.max() or 1
        terms = Terms(
            pairs / largest, odds(share), correlation, np.array([variance, 1 / variance / largest])
        )
        return halves.standardised(share, factor), terms, correlation
