"""Fit the user's own estimator for `StableRegressor` and `StableClassifier`."""

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import is_classifier

from stablefit._data.columns import as_frame
from stablefit._data.encoded_table import EncodedTable, in_training_order, read_matrix
from stablefit._data.schema import Schema
from stablefit._estimators.foreign import accepts_missing, fit_weighted
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike

_MOST_FOLDS = 8


class Learner:
    """Gives rows to the user's estimator, with the dropped columns masked.

    A dropped column is made constant and not removed, so that options which name or count columns
    still hold. A frame is passed on as a frame. The estimator gets the encoded matrix instead if X
    is an array, if missing values must be filled for it, or if it refuses the frame's categories.

    `owner` is the stable estimator, which keeps this object for new rows, and so pickles it.
    """

    def __init__(self, owner: Estimator, X: TableLike, table: EncodedTable, kept: Array) -> None:
        self._schema: Schema = table.schema
        self._kept = kept
        self._means = np.average(table.rows.X, 0, table.rows.sample_weight)
        filled = owner.missing != "error" and not accepts_missing(owner.estimator)
        self._as_frame = as_frame(X) is not None and not filled

    def fit(
        self,
        estimator: Estimator,
        X: TableLike,
        table: EncodedTable,
        y: Array,
        weights: Array | None,
        at: Array,
    ) -> Estimator:
        """A clone of the estimator, fitted to the table's rows `at`."""
        weights = None if weights is None else weights[at]
        if self._as_frame:
            try:
                return fit_weighted(estimator, self.rows(X, table, at), y[at], weights)
            except (TypeError, ValueError):
                if not any(self._schema.categories):
                    raise
                self._as_frame = False
        return fit_weighted(estimator, self.rows(X, table, at), y[at], weights)

    def rows(self, X: TableLike, table: EncodedTable, at: Array) -> TableLike:
        """The table's rows `at`, as the estimator takes them."""
        if not self._as_frame:
            return self._masked_matrix(table.rows.X[at])
        at = at if table.kept is None else np.flatnonzero(table.kept)[at]
        frame = as_frame(X)
        assert frame is not None
        return self._masked_frame(frame if len(at) == len(frame) else frame[at.tolist()])

    def new_rows(self, owner: Estimator, X: TableLike) -> TableLike:
        """Rows to predict for, in the form that the estimator was fitted to."""
        matrix = read_matrix(owner, X, self._schema)  # which also checks a frame
        frame = as_frame(in_training_order(owner, X, self._schema)) if self._as_frame else None
        if frame is not None:
            return self._masked_frame(frame)
        return self._masked_matrix(matrix)

    def _masked_matrix(self, matrix: Array) -> Array:
        if self._kept.all():
            return matrix
        return np.where(self._kept[self._schema.sources], matrix, self._means.astype(matrix.dtype))

    def _masked_frame(self, frame: "nw.DataFrame[TableLike]") -> TableLike:
        for j in np.flatnonzero(~self._kept):
            name, category = frame.columns[j], self._schema.categories[j]
            value = nw.lit(float(self._means[self._schema.sources == j][0]))
            if category:
                value = nw.lit(category.levels[0])
                value = value if frame.schema[name] == nw.String else value.cast(nw.Categorical)
            frame = frame.with_columns(value.alias(name))
        return frame.to_native()


class Trainer:
    """Fits the user's estimator to one table, with any choice of columns and learned weights."""

    def __init__(
        self,
        owner: Estimator,
        X: TableLike,
        table: EncodedTable,
        y: Array,
        sample_weight: VectorLike,
    ) -> None:
        self._owner, self._X, self._table, self._y = owner, X, table, y
        self._sample_weight = None
        if sample_weight is not None:
            self._sample_weight = np.asarray(sample_weight, np.float64) * np.ones(len(y))

    def fit(self, kept: Array, weights: Array, at: Array) -> tuple[Learner, Estimator]:
        """Fit to the rows `at`. `kept` flags the columns, and `weights` multiply the user's."""
        product = self._sample_weight
        if (weights != 1).any():
            product = weights if product is None else weights * product
        learner = Learner(self._owner, self._X, self._table, kept)
        model = learner.fit(self._owner.estimator, self._X, self._table, self._y, product, at)
        return learner, model

    def held_out_error(self, kept: Array, weights: Array, environments: Array) -> float:
        """The sum of the log errors over folds of whole environments, each left out in turn.

        The error is the mean squared error, the Brier score, or without probabilities the error
        rate.
        """
        base = np.ones(len(environments)) if self._sample_weight is None else self._sample_weight
        folds = np.unique(environments, return_inverse=True)[1] % _MOST_FOLDS
        total = 0.0
        for fold in np.unique(folds[base > 0]):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            if len(np.unique(self._y[train][base[train] > 0])) < 2:
                continue
            learner, model = self.fit(kept, weights, train)
            X, y = learner.rows(self._X, self._table, test), self._y[test]
            if not is_classifier(self._owner):
                losses = np.square(model.predict(X) - y)
            elif hasattr(model, "predict_proba"):
                losses = np.square(model.predict_proba(X) - (y[:, None] == model.classes_)).sum(1)
            else:
                losses = model.predict(X) != y
            total += np.log(np.average(losses, weights=base[test]) + 1e-12)
        return total
