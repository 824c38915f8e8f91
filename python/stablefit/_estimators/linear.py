"""Targets and predictions of the linear estimators."""

from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from stablefit._schema import Schema
from stablefit._table import read_table, target_column
from stablefit._validation import Array, as_vector, check_finite, label_codes


class LinearModel(BaseEstimator):
    coef_: Array
    intercept_: Any
    _schema: Schema

    @property
    def coef_names_(self) -> Array:
        """The name of each coefficient: a column's, or ``column=level`` for a category."""
        check_is_fitted(self, "coef_")
        return np.array(self._schema.names, dtype=object)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        return read_table(self, X, self._schema) @ self.coef_.T + self.intercept_


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: Any) -> Array:
        """Predict a value for each row of X."""
        return self._scores(X)

    def _read_target(self, y: Any, n_rows: int, base: Array | None) -> Array:
        target = as_vector(target_column(self, y, n_rows), n_rows, "y")
        check_finite(target, name="y")
        return target


class LinearClassifier(ClassifierMixin, LinearModel):
    def decision_function(self, X: Any) -> Array:
        """Log-odds of the second class, or with more than two a score for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> Array:
        """Log-probabilities, in the order of ``classes_``."""
        scores = self._scores(X)
        if scores.shape[1] == 1:
            scores = np.hstack([np.zeros_like(scores), scores])
        return log_softmax(scores, axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """The most probable class of each row of X."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _read_target(self, y: Any, n_rows: int, base: Array | None) -> Array:
        """Set ``classes_``, and return each row's position in it."""
        self.classes_, codes = read_classes(self, y, n_rows, base)
        return codes


def read_classes(estimator: Any, y: Any, n_rows: int, base: Array | None) -> tuple[Array, Array]:
    classes, codes = label_codes(target_column(estimator, y, n_rows), "y")
    check_classification_targets(classes[codes])
    if np.count_nonzero(np.bincount(codes, base)) < 2:
        raise ValueError("y has only one class among the rows with weight; it needs two.")
    return classes, codes
