from typing import Any, Self

import numpy as np
from sklearn.cluster import KMeans

from stablefit._backend import _native
from stablefit._data.comm import ALONE
from stablefit._data.disk import walk
from stablefit._data.features import FeatureMap, standardise
from stablefit._data.rows import Rows
from stablefit._data.table import Table, read_table
from stablefit._data.vectors import MAX_ENVIRONMENTS, is_tables
from stablefit._solvers.ess_search import Limits
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, Device, Seed, TableLike, VectorLike
from stablefit._utils.validation import check_number, members
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.treatment import distinct, doses


class DVD(MappedWeigher):
    """Differentiated variable decorrelation: parts only columns whose correlations vary.

    Columns are clustered by how their correlations vary between environments, and decorrelated
    between clusters only. Correlations that hold everywhere then cost no sample size.

    Parameters
    ----------
    n_clusters : int, default=2
    random_state : int, RandomState or None, default=None
        Seeds the Fourier features. The clustering has a fixed seed.
    features, n_frequencies, min_ess, min_weight, max_weight, max_iter, tol, device, verbose, \
missing
        As for `Decorrelator`.

    Attributes
    ----------
    clusters_ : ndarray of shape (n_columns,)
        0 is the most stable cluster.
    instability_ : ndarray of shape (n_columns, n_columns)
        The standard deviation of each correlation over the environments.
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    References
    ----------
    Shen, Cui, Liu, Zhang, Li and Chen. Stable Learning via Differentiated Variable Decorrelation.
    KDD, 2020.

    Examples
    --------
    >>> X, y, rates = sf.datasets.make_selection_bias_environments(200, random_state=0)
    >>> sf.DVD(random_state=0).fit(X, environments=rates).clusters_.shape
    (10,)
    """

    _FITTED = (*MappedWeigher._FITTED, "clusters_", "instability_")
    _y_holds = "environments"

    def __init__(
        self,
        *,
        n_clusters: int = 2,
        features: str = "rank",
        n_frequencies: int = 10,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.n_clusters = n_clusters
        self.features = features
        self.n_frequencies = n_frequencies
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    def fit(
        self,
        X: TableLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        environments: VectorLike = None,
    ) -> Self:
        """Cluster the columns, and learn a weight for each row.

        Parameters
        ----------
        X, sample_weight
            As for `Decorrelator`.
        y : ignored
        environments : array of shape (n_rows,), or list of tables
            Each row's environment, or for a Stream a column's name. Or else the rows of other
            environments, which need no target: X is then one more. Without environments DVD warns,
            and parts every pair.

        Returns
        -------
        self
        """
        return self._fit(X, environments, sample_weight, ALONE)

    def _check_options(self) -> Limits:
        check_number(self.n_clusters, "n_clusters", 1, integer=True)
        return super()._check_options()

    def _read_y(self, y: VectorLike, n_rows: int) -> Any:
        if y is None or is_tables(y):
            return y
        labels = np.asarray(y)
        if labels.shape != (n_rows,):
            raise ValueError(
                f"environments must be a list of tables, or have shape ({n_rows},); "
                f"got {labels.shape}."
            )
        return labels

    def _pair_weights(self, table: Table, stats: ColumnStats) -> Array:
        sources, count = table.schema.sources, len(table.schema.columns)
        self.instability_, self.clusters_ = np.zeros((count, count)), np.arange(count)
        if table.target is None:
            warn("DVD was given no environments, so it parts every pair.")
        else:
            names = table.schema.names
            _, factors, correlations = zip(
                *(standardise(m, names) for m in self._moments(table, stats)), strict=True
            )
            # A column that is constant in an environment has no correlation there.
            unknown = [~np.outer(factor > 0, factor > 0) for factor in factors]
            spread = np.ma.array(correlations, mask=unknown).std(axis=0).filled(0)
            np.maximum.at(self.instability_, np.ix_(sources, sources), spread)
            np.fill_diagonal(self.instability_, 0)
            self.clusters_ = stats.rows.comm.share(_cluster(self.instability_, self.n_clusters))
        clusters = self.clusters_[sources]
        return (clusters != clusters[:, None]).astype(np.float64)

    def _moments(self, table: Table, stats: ColumnStats) -> list[Array]:
        rows = table.rows
        if isinstance(table.target, list | tuple):
            others = [read_table(self, other, table.schema).rows for other in table.target]
            return [part.moments(stats.rough) for part in (rows, *others)]
        labels = distinct(table.target, rows, MAX_ENVIRONMENTS, "environments")
        if not 2 <= len(labels) <= MAX_ENVIRONMENTS:
            raise ValueError(
                f"environments must have from 2 to {MAX_ENVIRONMENTS} labels with weight."
            )
        codes = doses(table.target, rows, labels)
        sums = rows.comm.total(_moments_by_code, rows, codes, len(labels), stats.rough)
        return [total / total[0, 0] for total in sums]


def _moments_by_code(rows: Rows, codes: Array, count: int, features: FeatureMap) -> Array:
    sums = np.zeros((count, rows.X.shape[1] + 1, rows.X.shape[1] + 1))
    for X, weights, own in walk(rows.X, rows.sample_weight, codes, step=rows.step):
        for total, at in zip(sums, members(own.astype(np.intp)), strict=False):
            if len(at):
                mass = None if weights is None else weights[at]
                total += _native.weighted_moments(X[at], mass, features)
    return sums


def _cluster(instability: Array, n_clusters: int) -> Array:
    count = min(n_clusters, len(np.unique(instability.round(9), axis=0)))
    labels = KMeans(count, n_init=10, random_state=0).fit_predict(instability)
    size = np.bincount(labels, instability.mean(axis=1)) / np.bincount(labels)
    return np.argsort(np.argsort(size.round(9), kind="stable"))[labels]
