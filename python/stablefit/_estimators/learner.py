"""A user's estimator, fitted without some columns."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone, is_classifier

from stablefit._data.columns import as_frame
from stablefit._data.schema import Schema
from stablefit._data.table import Table, in_training_order, read_matrix
from stablefit._estimators.reweighted import takes_gaps, weight_keyword
from stablefit._utils.types import Array, Estimator, TableLike

_MOST_FOLDS = 8


class Learner:
    """A dropped column is made constant, so that options which name columns or count them hold.

    The estimator gets a frame as it came. It gets the encoded matrix in place of an array, of gaps
    that it does not take, or of categories that it refuses.
    """

    def __init__(self, owner: Estimator, X: TableLike, table: Table, kept: Array) -> None:
        self._schema: Schema = table.schema
        self._kept, self._means = kept, np.average(table.rows.X, 0, table.rows.sample_weight)
        filled = owner.missing != "error" and not takes_gaps(owner.estimator)
        self._as_frame = as_frame(X) is not None and not filled

    def fit(
        self, estimator: Estimator, X: TableLike, table: Table, y: Array, weights: Any, at: Array
    ) -> Estimator:
        """A clone, fitted to these of the table's rows."""
        extra = {} if weights is None else {weight_keyword(estimator): weights[at]}
        if self._as_frame:
            try:
                return clone(estimator).fit(self.rows(X, table, at), y[at], **extra)
            except (TypeError, ValueError):
                if not any(self._schema.categories):
                    raise
                self._as_frame = False
        return clone(estimator).fit(self.rows(X, table, at), y[at], **extra)

    def rows(self, X: TableLike, table: Table, at: Array) -> Any:
        """These of the table's rows, as the estimator takes them."""
        if not self._as_frame:
            return self._blank_matrix(table.rows.X[at])
        at = at if table.kept is None else np.flatnonzero(table.kept)[at]
        frame: Any = as_frame(X)
        return self._blank_frame(frame if len(at) == len(frame) else frame[at.tolist()])

    def new_rows(self, owner: Estimator, X: TableLike) -> Any:
        matrix = read_matrix(owner, X, self._schema)  # which also checks a frame
        if self._as_frame and (frame := as_frame(in_training_order(owner, X))) is not None:
            return self._blank_frame(frame)
        return self._blank_matrix(matrix)

    def _blank_matrix(self, matrix: Array) -> Array:
        if self._kept.all():
            return matrix
        return np.where(self._kept[self._schema.sources], matrix, self._means.astype(matrix.dtype))

    def _blank_frame(self, frame: Any) -> Any:
        for j in np.flatnonzero(~self._kept):
            name, category = frame.columns[j], self._schema.categories[j]
            value = nw.lit(float(self._means[self._schema.sources == j][0]))
            if category:
                value = nw.lit(category.levels[0])
                value = value if frame.schema[name] == nw.String else value.cast(nw.Categorical)
            frame = frame.with_columns(value.alias(name))
        return frame.to_native()


def takes_weights(estimator: Estimator) -> bool:
    try:
        return bool(weight_keyword(estimator))
    except ValueError:
        return False


class Job:
    """Fits of the user's estimator to one table."""

    def __init__(self, owner: Estimator, X: TableLike, table: Table, y: Array, base: Any) -> None:
        self._owner, self._X, self._table, self._y = owner, X, table, y
        self._base = None if base is None else np.asarray(base, np.float64) * np.ones(len(y))

    def fit(self, kept: Array, weights: Array, at: Array) -> tuple[Learner, Estimator]:
        product = self._base
        if (weights != 1).any():
            product = weights if product is None else weights * product
        learner = Learner(self._owner, self._X, self._table, kept)
        return learner, learner.fit(
            self._owner.estimator, self._X, self._table, self._y, product, at
        )

    def held_out(self, kept: Array, weights: Array, codes: Array) -> float:
        """The sum of the log squared errors, of classes' probabilities too, over left-out folds."""
        base = np.ones(len(codes)) if self._base is None else self._base
        folds, total = np.unique(codes, return_inverse=True)[1] % _MOST_FOLDS, 0.0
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
