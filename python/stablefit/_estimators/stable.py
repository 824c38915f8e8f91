"""The plain model, changed only where the diagnosis supports it."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from stablefit._data.estimator import all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.table import Table, learn_table
from stablefit._data.vectors import indicators, row_count, rows_of
from stablefit._estimators.diagnose import decorrelating, diagnose_table, given_environments
from stablefit._estimators.learner import Job, takes_weights
from stablefit._estimators.linear import LinearClassifier, LinearModel, LinearRegressor
from stablefit._solvers.linear import least_squares, logistic
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike


class _Stable(LinearModel):
    _read_target: Callable[[Table], Array]
    _fit_model: Callable[..., tuple[Array, Any]]
    _alpha: float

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
        classes, own = is_classifier(self), self.estimator is not None
        if own and not (hasattr(self.estimator, "fit") and hasattr(self.estimator, "get_params")):
            raise ValueError(f"estimator must be a scikit-learn estimator; got {self.estimator!r}.")
        if hasattr(self.estimator, "__sklearn_tags__") and (
            is_regressor if classes else is_classifier
        )(self.estimator):
            kind = "classifier" if classes else "regressor"
            raise ValueError(f"estimator must be a {kind}; got {type(self.estimator).__name__}.")
        for name in ("coef_", "intercept_", "estimator_", "_learner"):
            self.__dict__.pop(name, None)
        table = learn_table(self, X, y, sample_weight, environments=environments)
        target, rows, self._schema = self._read_target(table), table.rows, table.schema
        targets = target[:, None]
        if classes:
            targets = indicators(target, np.flatnonzero(np.bincount(target, rows.sample_weight)))
        count = row_count(sample_weight, table.kept, len(target))
        given, named = given_environments(table, environments), hasattr(self, "feature_names_in_")
        self.diagnosis_ = diagnose_table(table, targets, count, given, named)

        kinds = np.array([finding.kind or "" for finding in self.diagnosis_.columns.values()])
        kept, weights = kinds == "", np.ones(len(target))
        if self.diagnosis_.min_ess < 1 and (not own or takes_weights(self.estimator)):
            used = kept[self._schema.sources]
            reduced = Rows(rows.X[:, used], rows.sample_weight)
            weights = decorrelating(reduced, self._schema.sources[used], self.diagnosis_.min_ess)
        if not own:
            used = kept[self._schema.sources]
            masked = Rows(rows.X if used.all() else rows.X * used, rows.sample_weight)
            self.coef_, self.intercept_ = self._fit_model(
                masked.weighted(weights).in_memory(), target, self._schema.names, self._alpha, 0.0
            )
        else:
            base = rows_of(sample_weight, table.kept, "sample_weight")
            job = Job(self, X, table, self.classes_[target] if classes else target, base)
            if given and ((kinds == "environment").any() or (weights != 1).any()):
                # A linear model proposed these steps. The estimator has the last word.
                modest = kept | (kinds == "environment"), np.ones(len(target))
                if job.held_out(*modest, given[1]) <= job.held_out(kept, weights, given[1]):
                    kept, weights = modest
            self._learner, self.estimator_ = job.fit(kept, weights, np.arange(len(target)))
        self.support_, self.weights_ = kept, table.spread(weights)
        return self

    def _ask(self, method: str, X: TableLike, linear: Callable[[TableLike], Array]) -> Array:
        check_is_fitted(self, "support_")
        if not hasattr(self, "estimator_"):
            return linear(X)
        return getattr(self.estimator_, method)(self._learner.new_rows(self, X))


class StableRegressor(LinearRegressor, _Stable):
    """The regressor to use when you do not know: the plain one, without what will not travel.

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
        return self._ask("predict", X, self._scores)


def _offers(method: str) -> Any:
    return available_if(lambda self: self.estimator is None or hasattr(self.estimator, method))


class StableClassifier(LinearClassifier, _Stable):
    """The classifier to use when you do not know. It works as `StableRegressor` does.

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
        return self._ask("predict", X, super().predict)

    @_offers("predict_proba")
    def predict_proba(self, X: TableLike) -> Array:
        """Probabilities, in the order of ``classes_``."""
        return self._ask("predict_proba", X, super().predict_proba)

    @_offers("predict_log_proba")
    def predict_log_proba(self, X: TableLike) -> Array:
        """Log-probabilities, in the order of ``classes_``."""
        return self._ask("predict_log_proba", X, super().predict_log_proba)

    @_offers("decision_function")
    def decision_function(self, X: TableLike) -> Array:
        """Log-odds of the second class, or with more than two a score for each class."""
        return self._ask("decision_function", X, super().decision_function)
