"""Heterogeneous risk minimisation as scikit-learn estimators and selectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.vectors import indicators, read_environments, row_count
from stablefit._estimators.hrm_report import HRMReport, describe
from stablefit._estimators.linear import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    LinearSolver,
)
from stablefit._estimators.selecting import Selecting
from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.standardised import FitMixture, prepare
from stablefit._solvers.hrm.search import Search
from stablefit._solvers.linear import environment_moments, least_squares, logistic
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_number, check_width

_MAX_COLUMNS = 256


class _HRM(Selecting, LinearModel):
    _read_target: Callable[..., Array]
    _fit_model: LinearSolver
    _target_columns: Callable[..., Array]
    _alpha: float
    # The benchmark sets this to a NumPy version of EM, to time the same search on it.
    _fit_mixture: FitMixture | None = None

    def __init__(
        self, *, n_environments: int = 2, feedback: bool = True, missing: str = "error"
    ) -> None:
        self.n_environments = n_environments
        self.feedback = feedback
        self.missing = missing

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: VectorLike,
        environments: VectorLike = None,
        sample_weight: VectorLike = None,
    ) -> Self:
        """Find the environments and the unstable columns, and fit the model on the others.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
        environments : array of shape (n_rows,), optional
            Each row's environment, as any label, if they are known.
        sample_weight : array of shape (n_rows,), optional
            Whole numbers count rows. Other weights are relative, and count as their effective
            sample size.

        Returns
        -------
        self
        """
        check_number(self.n_environments, "n_environments", 2, 32, integer=True)
        if not isinstance(self.feedback, bool | np.bool_):
            raise ValueError(f"feedback must be True or False; got {self.feedback!r}.")
        table = learn_table(self, X, y, sample_weight, environments=environments)
        matrix, schema, target = table.rows.X, table.schema, self._read_target(table)
        count = row_count(sample_weight, table.kept, len(matrix))
        targets, sample_weight = self._target_columns(target), table.rows.sample_weight
        check_width(matrix.shape[1], _MAX_COLUMNS)
        given = None
        if environments is not None:
            given = read_environments(environments, table.kept, len(matrix), sample_weight)

        data = prepare(table.rows, targets, schema.names, count).discounted()
        data = replace(data, fit_mixture=self._fit_mixture)
        # Inside the search a column is its position in u = (1, targets, columns).
        positions = data.first + np.arange(data.width)
        numeric = np.array([category is None for category in schema.categories])[schema.sources]
        eligible = numeric & (data.column_values >= (2 if given else limits.LEAST_VALUES))
        search = Search(
            data,
            schema.sources,
            eligible=positions[eligible & data.testable].tolist(),
            n_environments=self.n_environments,
            given_moments=environment_moments(data.rows, given[1]) if given else None,
        )
        search.run(feedback=self.feedback)

        used = np.isin(positions, list(search.kept))
        masked = matrix if used.all() else matrix * used
        self.coef_, self.intercept_ = self._fit_model(
            Rows(masked, sample_weight), target, schema.names, self._alpha, 0.0
        )
        self.support_ = np.bincount(schema.sources, used) > 0
        labels = given[0][given[1]] if given else _likeliest(search)
        self.environments_ = np.asarray(environments) if given else table.spread_codes(labels)
        self._schema = schema
        self._report = describe(type(self).__name__, search, schema, labels)
        return self

    def report(self) -> HRMReport:
        """The environments, and the evidence and cost of dropping each column."""
        check_is_fitted(self, "support_")
        return self._report


def _likeliest(search: Search) -> Array:
    """Each row's most probable environment, numbered from the largest.

    Of the mixtures that led to dropping a column, it uses the one with the most evidence.
    """
    rows = search.data.rows
    found = [proposal.environments for proposal in search.accepted]
    odds = max(found, key=lambda environments: environments.evidence).odds if found else None
    if odds is None:
        return np.zeros(len(rows.X), dtype=np.intp)
    scores = [_native.row_scores(rows.X, None, form) for form in odds]
    codes = np.argmax([*scores, np.zeros(len(rows.X))], axis=0)
    largest_first = np.argsort(-np.bincount(codes, rows.sample_weight), kind="stable")
    return np.argsort(largest_first)[codes]


class HRMRegressor(LinearRegressor, _HRM):
    """Least squares on the columns whose link to the target is the same in every environment.

    The environments need not be known. It is also a selector: ``transform`` keeps those columns.

    Parameters
    ----------
    n_environments : int, default=2
        How many latent environments to look for. Ignored when they are given to `fit`.
    feedback : bool, default=True
        Whether to alternate between inferring the environments and choosing the columns. False
        makes one round, on all columns, which is the paper's HRMˢ.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_columns,)
    environments_ : ndarray of shape (n_rows,)
        Each training row's environment: as given, or else its likeliest one, numbered from the
        largest. All 0 if no column was dropped, and -1 for a row that ``missing`` dropped.
    coef_ : ndarray of shape (n_coefficients,)
        0 for a dropped column. A categorical column has one for each level.
    coef_names_ : ndarray of str
    intercept_ : float

    References
    ----------
    Liu, Hu, Cui, Li and Shen. Heterogeneous Risk Minimization. ICML, 2021.

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=3)
    >>> np.flatnonzero(~sf.HRMRegressor().fit(X, y).support_)  # the effect of y
    array([9])
    """

    _fit_model = staticmethod(least_squares)
    _alpha = 0.0

    def _target_columns(self, target: Array) -> Array:
        return target[:, None]


class HRMClassifier(LinearClassifier, _HRM):
    """Logistic regression, binary or multinomial, on the columns that HRM's search keeps.

    Parameters
    ----------
    n_environments, feedback, missing
        As for `HRMRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_coefficients) or (n_classes, n_coefficients)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    support_, environments_, coef_names_
        As for `HRMRegressor`.

    References
    ----------
    Liu, Hu, Cui, Li and Shen. Heterogeneous Risk Minimization. ICML, 2021.

    Examples
    --------
    >>> (X, y, _), test = sf.datasets.make_anticausal(task="classification", random_state=3)
    >>> np.flatnonzero(~sf.HRMClassifier().fit(X, y).support_)
    array([9])
    """

    _fit_model = staticmethod(logistic)
    _alpha = 1e-4

    def _target_columns(self, target: Array) -> Array:
        return indicators(target, np.arange(len(self.classes_)))
