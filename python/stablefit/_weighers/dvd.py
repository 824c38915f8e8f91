from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.cluster import KMeans

from stablefit._backend import _native
from stablefit._data.disk import row_blocks
from stablefit._data.encoded_table import read_table
from stablefit._data.features import FeatureMap, standardise
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.vectors import MAX_ENVIRONMENTS, is_tables
from stablefit._data.y_role import YRole
from stablefit._io.inputs import training_data
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, Device, Estimator, Seed, TableLike, VectorLike
from stablefit._utils.validation import check_number, members
from stablefit._utils.warning_classes import InputWarning
from stablefit._weighers.column_stats import ColumnStats, between_groups
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.fit import FitInput, Fitted
from stablefit._weighers.treatment import distinct, encode_labels


def _read_environments(estimator: Estimator, environments: VectorLike, n_rows: int) -> VectorLike:
    if environments is None or is_tables(environments):
        return environments
    labels = np.asarray(environments)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"environments must be a list of tables, or have shape ({n_rows},); got {labels.shape}."
        )
    return labels


class DVD(MappedWeigher):
    """Differentiated variable decorrelation: of those columns only whose correlations vary.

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
    _y_role = YRole(read=_read_environments)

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
            and decorrelates every pair.

        Returns
        -------
        self
        """
        return self._fit(training_data(X, environments, sample_weight))

    def _check_options(self) -> None:
        check_number(self.n_clusters, "n_clusters", 1, integer=True)

    def _solve(self, data: FitInput) -> Fitted:
        stats, count = self._measure(data.rows, data.schema), len(data.schema.columns)
        if data.y is None:
            warn("DVD was given no environments, so it decorrelates every pair.", InputWarning)
            instability, clusters = np.zeros((count, count)), np.arange(count)
        else:
            instability = _instability(self._moments_by_environment(data, stats), data.schema)
            clusters = data.rows.agree_on(lambda: _cluster(instability, self.n_clusters))
        fitted = self._decorrelate(
            stats, between_groups(clusters[data.schema.sources]), data.limits
        )
        return replace(fitted, attributes={"clusters_": clusters, "instability_": instability})

    def _moments_by_environment(self, data: FitInput, stats: ColumnStats) -> list[Array]:
        if isinstance(data.y, list | tuple):
            others = [read_table(self, other, data.schema).rows for other in data.y]
            return [rows.moments(stats.rough) for rows in (data.rows, *others)]
        labels = distinct(data.y, data.rows, MAX_ENVIRONMENTS, "environments")
        if not 2 <= len(labels) <= MAX_ENVIRONMENTS:
            raise ValueError(
                f"environments must have from 2 to {MAX_ENVIRONMENTS} labels with weight."
            )
        codes = encode_labels(data.y, data.rows, labels)
        sums = data.rows.reduce(_moments_by_code, codes, len(labels), stats.rough)
        return [total / total[0, 0] for total in sums]


def _instability(moments: list[Array], schema: Schema) -> Array:
    """For each pair of input columns, the deviation of their correlation between environments. For
    a category it is the largest over its levels."""
    _, factors, correlations = zip(*(standardise(m, schema.names) for m in moments), strict=True)
    # A column that is constant in an environment has no correlation there.
    unknown = [~np.outer(factor > 0, factor > 0) for factor in factors]
    deviations = np.ma.array(correlations, mask=unknown).std(axis=0).filled(0)
    instability = np.zeros((len(schema.columns), len(schema.columns)))
    np.maximum.at(instability, np.ix_(schema.sources, schema.sources), deviations)
    np.fill_diagonal(instability, 0)
    return instability


def _moments_by_code(rows: Rows, codes: Array, count: int, features: FeatureMap) -> Array:
    sums = np.zeros((count, rows.width + 1, rows.width + 1))
    for X, weights, own in row_blocks(rows.X, rows.sample_weight, codes, step=rows.step):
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
