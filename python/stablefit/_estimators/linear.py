"""Targets and predictions of the linear estimators."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from stablefit._data.encoded_table import EncodedTable, read_matrix
from stablefit._data.estimator import TableEstimator
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.vectors import read_classes, read_values, target_column, to_score
from stablefit._utils.types import Array, TableLike, VectorLike

# `least_squares` or `logistic`: from rows, y, names, alpha and l1_ratio to coefficients, intercept.
LinearSolver = Callable[[Rows, Array, Sequence[str], float, float], tuple[Array, Array | float]]


class LinearModel(TableEstimator):
    coef_: Array
    intercept_: Array | float
    _schema: Schema

    @property
    def coef_names_(self) -> Array:
        """The name of each coefficient: a column's, or ``column=level`` for a category."""
        check_is_fitted(self, "coef_")
        return np.array(self._schema.names, dtype=object)

    def _scores(self, X: TableLike) -> Array:
        check_is_fitted(self, "coef_")
        return read_matrix(self, X, self._schema) @ self.coef_.T + self.intercept_


class LinearRegressor(RegressorMixin, LinearModel):
    def predict(self, X: TableLike) -> Array:
        """Predict a value for each row of X."""
        return self._scores(X)

    def score(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """The R² of the predictions."""
        return super().score(X, to_score(y, "y"), to_score(sample_weight, "sample_weight"))

    def _read_target(self, table: EncodedTable) -> Array:
        return read_values(target_column(self, table.target, len(table.rows.X)))


class LinearClassifier(ClassifierMixin, LinearModel):
    def decision_function(self, X: TableLike) -> Array:
        """Log-odds of the second class, or with more than two a score for each class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: TableLike) -> Array:
        """Log-probabilities, in the order of ``classes_``."""
        return log_probabilities(self._scores(X))

    def predict_proba(self, X: TableLike) -> Array:
        """Probabilities, in the order of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: TableLike) -> Array:
        """The most probable class of each row of X."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def score(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> float:
        """The share of the rows whose class is predicted."""
        return super().score(X, to_score(y, "y"), to_score(sample_weight, "sample_weight"))

    def _read_target(self, table: EncodedTable) -> Array:
        """Set ``classes_``, and return each row's position in it."""
        column = target_column(self, table.target, len(table.rows.X))
        self.classes_, codes = read_classes(column, table.rows.sample_weight)
        return codes


def log_probabilities(scores: Array) -> Array:
    """The log-softmax of a score for each class. One column is the second class's log-odds."""
    if scores.shape[1] == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    return log_softmax(scores, axis=1)
