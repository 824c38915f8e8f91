"""The plain model, changed only where the diagnosis supports it."""

from collections.abc import Callable
from typing import Self

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if

from stablefit._data.encoded_table import EncodedTable, learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.vectors import indicators, rows_of
from stablefit._estimators.diagnose import diagnose_in_memory, given_environments
from stablefit._estimators.findings import decorrelating_weights
from stablefit._estimators.foreign import HasFit, HasParams, accepts_weights, tags_of
from stablefit._estimators.learner import Learner, Trainer
from stablefit._estimators.linear import (
    LinearClassifier,
    LinearModel,
    LinearRegressor,
    LinearSolver,
)
from stablefit._solvers.linear import least_squares, logistic
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike


class _Stable(LinearModel):
    _read_target: Callable[[EncodedTable], Array]
    _fit_model: LinearSolver
    _alpha: float
    _learner: Learner | None = None  # set by a fit of the user's own estimator

    def __init__(self, estimator: Estimator = None, *, missing: str = "error") -> None:
        self.estimator = estimator
        self.missing = missing

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: VectorLike,
        sample_weight: VectorLike = None,
        environments: VectorLike = None,
    ) -> Self:
        """Diagnose the table, and fit the model without the columns that are unstable.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Whole numbers count rows. Other weights are relative.
        environments : array of shape (n_rows,), optional
            Where each row comes from, as any label. Further columns are then dropped, and the rows
            reweighted, if that helps when each environment is left out in turn.

        Returns
        -------
        self
        """
        self._check_estimator()
        for name in ("coef_", "intercept_", "estimator_", "_learner"):
            self.__dict__.pop(name, None)
        table = learn_table(self, X, y, sample_weight, environments=environments)
        target, rows, self._schema = self._read_target(table), table.rows, table.schema
        targets = target[:, None]
        if is_classifier(self):
            targets = indicators(target, np.flatnonzero(np.bincount(target, rows.sample_weight)))
        given = given_environments(table, environments)
        self.diagnosis_ = diagnose_in_memory(X, y, sample_weight, table, targets, given)

        kinds = np.array([finding.kind or "" for finding in self.diagnosis_.columns.values()])
        kept = kinds == ""
        used = kept[self._schema.sources]  # the same flags, for the encoded columns
        weights, min_ess = np.ones(len(target)), self.diagnosis_.min_ess
        if min_ess < 1 and (self.estimator is None or accepts_weights(self.estimator)):
            reduced = Rows(rows.X[:, used], rows.sample_weight)
            weights = decorrelating_weights(reduced, self._schema.sources[used], min_ess)
        if self.estimator is None:
            masked = Rows(rows.X if used.all() else rows.X * used, rows.sample_weight)
            self.coef_, self.intercept_ = self._fit_model(
                masked.weighted(weights).in_memory(), target, self._schema.names, self._alpha, 0.0
            )
        else:
            labels = self.classes_[target] if is_classifier(self) else target
            existing = rows_of(sample_weight, table.kept, "sample_weight")
            trainer = Trainer(self, X, table, labels, existing)
            if given and ((kinds == "environment").any() or (weights != 1).any()):
                # A linear model proposed these drops and weights from held-out environments. They
                # stand only if they lower the held-out error of the user's estimator too.
                without_them = kept | (kinds == "environment"), np.ones(len(target))
                error_without = trainer.held_out_error(*without_them, given.codes)
                if error_without <= trainer.held_out_error(kept, weights, given.codes):
                    kept, weights = without_them
            self._learner, self.estimator_ = trainer.fit(kept, weights, np.arange(len(target)))
        self.support_, self.weights_ = kept, table.spread(weights)
        return self

    def _check_estimator(self) -> None:
        estimator = self.estimator
        if estimator is None:
            return
        if not (isinstance(estimator, HasFit) and isinstance(estimator, HasParams)):
            raise ValueError(f"estimator must be a scikit-learn estimator; got {estimator!r}.")
        kind = "classifier" if is_classifier(self) else "regressor"
        is_other_kind = is_regressor if is_classifier(self) else is_classifier
        if tags_of(estimator) and is_other_kind(estimator):
            raise ValueError(f"estimator must be a {kind}; got {type(estimator).__name__}.")


class StableRegressor(LinearRegressor, _Stable):
    """The regressor to start with: the plain one, without columns whose effects are unstable.

    It runs `diagnose`, and changes nothing unless that finds clear evidence.

    Parameters
    ----------
    estimator : regressor, optional
        Least squares by default. It gets every column, with the dropped ones made constant, and
        categories one-hot encoded if it refuses them as they are.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    diagnosis_ : Diagnosis
    support_ : ndarray of bool, shape (n_columns,)
        The columns in use.
    weights_ : ndarray of shape (n_rows,)
        All 1, unless reweighting helped in held-out environments.
    coef_, intercept_, coef_names_
        Without `estimator`: as for `HRMRegressor`.
    estimator_ : regressor
        With `estimator`: the fitted clone.

    Examples
    --------
    >>> (X, y, _), (X_new, y_new, _) = sf.datasets.make_anticausal(random_state=3)
    >>> model = sf.StableRegressor().fit(X, y)
    >>> model.diagnosis_.unstable, round(model.score(X_new, y_new), 2)
    ([9], 0.99)
    """

    _fit_model = staticmethod(least_squares)
    _alpha = 0.0

    def predict(self, X: TableLike) -> Array:
        """Predict a value for each row of X."""
        if self._learner is None:
            return super().predict(X)
        return self.estimator_.predict(self._learner.new_rows(self, X))


def _model_has(method: str) -> Callable[[_Stable], bool]:
    """For `available_if`. The default model has every method."""
    return lambda self: self.estimator is None or hasattr(self.estimator, method)


class StableClassifier(LinearClassifier, _Stable):
    """The classifier to start with. It works as `StableRegressor` does.

    Parameters
    ----------
    estimator : classifier, optional
        By default logistic regression, with the light penalty of `DWRClassifier`.
    missing : {"error", "drop", "fill"}, default="error"

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    diagnosis_, support_, weights_, coef_, intercept_, coef_names_, estimator_
        As for `StableRegressor`.

    Examples
    --------
    >>> (X, y, _), test = sf.datasets.make_anticausal(task="classification", random_state=3)
    >>> sf.StableClassifier().fit(X, y).diagnosis_.unstable
    [9]
    """

    _fit_model = staticmethod(logistic)
    _alpha = 1e-4

    def predict(self, X: TableLike) -> Array:
        """The most probable class of each row of X."""
        if self._learner is None:
            return super().predict(X)
        return self.estimator_.predict(self._learner.new_rows(self, X))

    @available_if(_model_has("predict_proba"))
    def predict_proba(self, X: TableLike) -> Array:
        """Probabilities, in the order of ``classes_``."""
        if self._learner is None:
            return super().predict_proba(X)
        return self.estimator_.predict_proba(self._learner.new_rows(self, X))

    @available_if(_model_has("predict_log_proba"))
    def predict_log_proba(self, X: TableLike) -> Array:
        """Log-probabilities, in the order of ``classes_``."""
        if self._learner is None:
            return super().predict_log_proba(X)
        return self.estimator_.predict_log_proba(self._learner.new_rows(self, X))

    @available_if(_model_has("decision_function"))
    def decision_function(self, X: TableLike) -> Array:
        """Log-odds of the second class, or with more than two a score for each class."""
        if self._learner is None:
            return super().decision_function(X)
        return self.estimator_.decision_function(self._learner.new_rows(self, X))
