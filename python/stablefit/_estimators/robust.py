"""SAL, and the baselines that HRM is compared with."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.vectors import read_environments
from stablefit._estimators.linear import LinearRegressor
from stablefit._solvers import robust
from stablefit._solvers.linear import environment_moments, standardised_copy
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_number, check_width

_MAX_COLUMNS = 1024


class _MomentRegressor(LinearRegressor, ABC):
    """A linear regressor whose objective needs only each environment's first two moments."""

    _needs_environments = False

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: VectorLike,
        environments: VectorLike = None,
        sample_weight: VectorLike = None,
    ) -> Self:
        """Fit the model, on standardised columns and target.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
        environments : array of shape (n_rows,)
            Each row's environment, as any label. IRM and SAL need it, and the others ignore it.
        sample_weight : array of shape (n_rows,), optional

        Returns
        -------
        self
        """
        if not self._needs_environments:
            environments = None
        table = learn_table(self, X, y, sample_weight, environments=environments)
        check_width(table.rows.X.shape[1], _MAX_COLUMNS)
        target, schema = self._read_target(table), table.schema
        rows, scaler, _ = standardised_copy(table.rows, target[:, None], schema.names)
        if not self._needs_environments:
            group_moments = rows.moments()[None]
        elif environments is None:
            raise ValueError(f"{type(self).__name__} needs environments: a label for each row.")
        else:
            codes = read_environments(environments, table.kept, len(target), rows.sample_weight)[1]
            group_moments = environment_moments(rows, codes)
        solution = self._solve(rows, group_moments)
        if isinstance(self, EIIL):
            self.environments_: Array = table.spread_codes(self.environments_)
        # Back to the units of X and y. The scaler's first column is y.
        unit = 1 / scaler.scale[0] if scaler.scale[0] else 0.0
        self.coef_ = solution[1:] * scaler.scale[1:] * unit
        level = solution[0] + solution[1:] @ scaler.offset[1:] - scaler.offset[0]
        self.intercept_ = float(scaler.shift[0] + level * unit - self.coef_ @ scaler.shift[1:])
        self._schema = schema
        return self

    @abstractmethod
    def _solve(self, rows: Rows, group_moments: Array) -> Array:
        """The intercept and the coefficients, for standardised rows of (y, X).

        `group_moments` has each environment's share of the rows times its moments of (1, y, X).
        """


class SALRegressor(_MomentRegressor):
    """Stable adversarial learning: least squares against an adversary that moves the columns.

    The adversary pays ``gamma * cost`` for each squared unit that it moves a column by. The costs
    are learned from the environments, so that unstable columns become cheap to move and the model
    stops relying on them.

    Parameters
    ----------
    alpha : float, default=10.0
        The costs minimise the sum of the environments' losses plus `alpha` times their range.
    gamma : float, default=1e-5
        The price of the cheapest column. Costs run from 1 to 10⁹.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    coef_, costs_, coef_names_ : ndarray of shape (n_coefficients,)
    intercept_ : float

    References
    ----------
    Liu, Shen, Cui, Zhou, Kuang, Li and Lin. Stable Adversarial Learning under Distributional
    Shifts. AAAI, 2021.

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=3)
    >>> model = sf.SALRegressor().fit(X, y, environments)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    _needs_environments = True

    def __init__(self, *, alpha: float = 10.0, gamma: float = 1e-5, missing: str = "error") -> None:
        self.alpha = alpha
        self.gamma = gamma
        self.missing = missing

    def _solve(self, rows: Rows, group_moments: Array) -> Array:
        check_number(self.alpha, "alpha", 0, 1e12)
        check_number(self.gamma, "gamma", 1e-12, 1e12)
        solution, self.costs_ = robust.sal(group_moments, self.gamma, self.alpha)
        return solution


class IRM(_MomentRegressor):
    """Linear invariant risk minimisation (IRMv1). It needs environments.

    Parameters
    ----------
    penalty : float, default=100.0
        The weight of E[ŷ(ŷ − y)]² beside the mean squared error, in each environment.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    coef_, coef_names_ : ndarray of shape (n_coefficients,)
    intercept_ : float

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=3)
    >>> model = sf.baselines.IRM().fit(X, y, environments)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    _needs_environments = True

    def __init__(self, *, penalty: float = 100.0, missing: str = "error") -> None:
        self.penalty = penalty
        self.missing = missing

    def _solve(self, rows: Rows, group_moments: Array) -> Array:
        check_number(self.penalty, "penalty", 0, 1e12)
        return robust.irm(group_moments, self.penalty)


class EIIL(IRM):
    """IRM on two inferred environments: those in which least squares most violates its penalty.

    For a linear model they are the rows with ŷ(ŷ − y) above and below 0.

    Parameters
    ----------
    penalty : float, default=100.0
        As for `IRM`.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    coef_, coef_names_ : ndarray of shape (n_coefficients,)
    intercept_ : float
    environments_ : ndarray of shape (n_rows,), 0 or 1

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=3)
    >>> model = sf.baselines.EIIL().fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    _needs_environments = False

    def _solve(self, rows: Rows, group_moments: Array) -> Array:
        reference = robust.pooled(group_moments)
        fitted = reference[0] + rows.X[:, 1:] @ reference[1:]
        self.environments_ = (fitted * (fitted - rows.X[:, 0]) > 1e-8).astype(np.intp)
        return super()._solve(rows, environment_moments(rows, self.environments_))


class DRO(_MomentRegressor):
    """Least squares for the worst distribution of X within a Wasserstein distance of the data.

    Parameters
    ----------
    radius : float, default=0.05
        That distance, in standard deviations.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    coef_, coef_names_ : ndarray of shape (n_coefficients,)
    intercept_ : float

    Examples
    --------
    >>> (X, y, environments), test = sf.datasets.make_anticausal(random_state=3)
    >>> model = sf.baselines.DRO().fit(X, y)
    >>> bool(model.score(X, y) > 0.9)
    True
    """

    def __init__(self, *, radius: float = 0.05, missing: str = "error") -> None:
        self.radius = radius
        self.missing = missing

    def _solve(self, rows: Rows, group_moments: Array) -> Array:
        check_number(self.radius, "radius", 0)
        return robust.wasserstein(group_moments, self.radius)
