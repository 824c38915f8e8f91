"""Decorrelated weighted regression: a `Decorrelator`, then a weighted linear model."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.vectors import rows_of, whole_counts
from stablefit._estimators.linear import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    LinearSolver,
)
from stablefit._io.inputs import AlreadyEncoded
from stablefit._solvers.linear import least_squares, logistic, scaler_of
from stablefit._solvers.sandwich import standard_errors
from stablefit._utils.types import Array, Device, Groups, Seed, TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._weighers.decorrelator import Decorrelator
from stablefit._weighers.report import Report


class _DWR(LinearModel):
    _read_target: Callable[..., Array]
    _fit_model: LinearSolver
    _default_alpha: float
    _takes_packed = True
    std_errors_: Array | None
    intercept_std_error_: Array | float | None

    def __init__(
        self,
        *,
        alpha: float | None = None,
        l1_ratio: float = 0.0,
        features: str = "rank",
        n_frequencies: int = 10,
        groups: Groups = None,
        pair_weights: ArrayLike | None = None,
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
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.features = features
        self.n_frequencies = n_frequencies
        self.groups = groups
        self.pair_weights = pair_weights
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    @all_or_nothing
    def fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> Self:
        """Learn the weights from X, then the model.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            A frame's string and categorical columns are one-hot encoded, each as one group.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Weights that the rows already have. A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        alpha = self._default_alpha if self.alpha is None else self.alpha
        check_number(alpha, "alpha", 0)
        check_number(self.l1_ratio, "l1_ratio", 0, 1)
        table = learn_table(self, X, y, sample_weight)
        target, schema, weigher = self._read_target(table), table.schema, Decorrelator()
        weigher.set_params(**{name: getattr(self, name) for name in weigher.get_params()})
        weights = weigher._fit(AlreadyEncoded(table, hasattr(self, "feature_names_in_"))).weights_
        weighted = table.rows.weighted(rows_of(weights, table.kept, "weights")).in_memory()
        self.coef_, self.intercept_ = self._fit_model(
            weighted, target, schema.names, alpha, self.l1_ratio
        )
        self.std_errors_ = self.intercept_std_error_ = None
        if alpha * self.l1_ratio == 0:  # the sandwich does not apply with an L1 penalty
            errors = standard_errors(
                weighted,
                whole_counts(sample_weight, table.kept),
                scaler_of(weighted, schema.names),
                target,
                np.atleast_2d(self.coef_),
                self.intercept_,
                alpha,
            )
            if errors:
                self.std_errors_ = errors[0].reshape(self.coef_.shape)
                self.intercept_std_error_ = errors[1].reshape(np.shape(self.intercept_))[()]
        self._schema, self.weigher_ = schema, weigher
        self.weights_, self.ess_ = weights, weigher.ess_
        self.converged_, self.n_iter_ = weigher.converged_, weigher.n_iter_
        return self

    def report(self) -> Report:
        """What the weights did to the training rows."""
        check_is_fitted(self, "weigher_")
        return self.weigher_.report()


class DWRRegressor(LinearRegressor, _DWR):
    """Least squares on rows that are weighted to decorrelate the columns.

    Parameters
    ----------
    alpha : float, optional
        The strength of the penalty ``l1_ratio * |b|₁ + (1 - l1_ratio) * |b|² / 2`` on the
        coefficients b of the standardised columns. It is added to half the weighted mean squared
        error. By default there is none.
    l1_ratio : float, default=0.0
        From 0 (ridge) to 1 (lasso).
    features, n_frequencies, groups, pair_weights, min_ess, min_weight, max_weight, max_iter, \
tol, random_state, device, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_coefficients,)
        In the units of X. A categorical column has one for each level.
    coef_names_ : ndarray of str
    intercept_ : float
    std_errors_, intercept_std_error_ : ndarray and float, or None
        HC3 sandwich standard errors, which take the learned weights as fixed. Whole numbers in
        `sample_weight` count rows. None with an L1 penalty.
    weigher_ : Decorrelator
    weights_, ess_, converged_, n_iter_
        The weigher's.

    References
    ----------
    Kuang, Xiong, Cui, Athey and Li. Stable Prediction with Model Misspecification and Agnostic
    Distribution Shift. AAAI, 2020.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> plain, model = sf.DWRRegressor(min_ess=1).fit(X, y), sf.DWRRegressor().fit(X, y)
    >>> print(f"{plain.coef_[-1]:.2f} {model.coef_[-1]:.2f}")  # the last column has no effect
    0.31 0.16
    """

    _fit_model = staticmethod(least_squares)
    _default_alpha = 0.0


class DWRClassifier(LinearClassifier, _DWR):
    """Logistic regression, binary or multinomial, on rows weighted to decorrelate the columns.

    Parameters
    ----------
    alpha : float, optional
        The strength of the penalty ``l1_ratio * |b|₁ + (1 - l1_ratio) * |b|² / 2`` on the
        coefficients b of the standardised columns. It is added to the weighted mean log loss.
        The default, 1e-4, keeps the coefficients finite when the classes are separable.
    l1_ratio : float, default=0.0
        From 0 (ridge) to 1 (lasso).
    features, n_frequencies, groups, pair_weights, min_ess, min_weight, max_weight, max_iter, \
tol, random_state, device, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (1, n_coefficients) or (n_classes, n_coefficients)
        In the units of X. A categorical column has one for each level.
    coef_names_ : ndarray of str
    intercept_ : ndarray of shape (1,) or (n_classes,)
    std_errors_, intercept_std_error_ : ndarray or None
        As for `DWRRegressor`. Also None with several classes and over 1,024 coefficients.
    weigher_ : Decorrelator
    weights_, ess_, converged_, n_iter_
        The weigher's.

    References
    ----------
    Kuang, Xiong, Cui, Athey and Li. Stable Prediction with Model Misspecification and Agnostic
    Distribution Shift. AAAI, 2020.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.DWRClassifier().fit(X, y > 0).predict(X[:3])
    array([ True,  True, False])
    """

    _fit_model = staticmethod(logistic)
    _default_alpha = 1e-4
