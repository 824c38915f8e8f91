"""Replace a column that has been disturbed since training by its regression on the others."""

from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stablefit._data import encoder
from stablefit._data.columns import InMemory
from stablefit._data.comm import ALONE
from stablefit._data.encoded_table import match_columns, note_columns
from stablefit._data.estimator import all_or_nothing
from stablefit._data.rank_rows import relative_weights
from stablefit._data.row_order import common_index
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.vectors import plain_vector
from stablefit._estimators.repair_report import RepairReport, judge_batch
from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.standardised import has_enough_rows
from stablefit._solvers.repair import ColumnModel
from stablefit._utils.messages import some, warn
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._utils.warning_classes import RepairWarning


class ColumnRepair(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replaces a column that no longer agrees with the others, such as a disturbed sensor.

    In training it regresses each numeric column on the others. In each batch it replaces at most
    one column by that regression, and says so with a `RepairWarning`. That does harm if the column
    is a cause of the target that has really moved. Columns that are not numbers pass through, and
    so do missing values.

    Parameters
    ----------
    threshold : float, default=3.0
        How many times as large as in training the column's root-mean-square residual must be.
    min_r_squared : float, default=0.85
        How well the other columns must have predicted it in training.
    replace : bool, default=True
        With False, ``transform`` gives the warning and changes nothing.

    Attributes
    ----------
    r_squared_ : ndarray of shape (n_columns,)
        Of each column on the others. It is 0 for a column that is constant or not numeric.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> sensors = rng.normal(size=(1000, 1)) + 0.1 * rng.normal(size=(1000, 4))
    >>> repair = sf.ColumnRepair().fit(sensors[:500])
    >>> repair.check(sensors[500:] + [0, 0, 2, 0]).column
    2
    """

    def __init__(
        self, *, threshold: float = 3.0, min_r_squared: float = 0.85, replace: bool = True
    ) -> None:
        self.threshold = threshold
        self.min_r_squared = min_r_squared
        self.replace = replace

    @all_or_nothing
    def fit(self, X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None) -> Self:
        """Learn how the numeric columns agree, from the rows in which none is missing.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
        y : ignored
        sample_weight : array of shape (n_rows,), optional

        Returns
        -------
        self
        """
        check_number(self.threshold, "threshold", 1)
        check_number(self.min_r_squared, "min_r_squared", 0, 1)
        if not isinstance(self.replace, bool | np.bool_):
            raise ValueError(f"replace must be True or False; got {self.replace!r}.")
        common_index(X, sample_weight=sample_weight)
        source = InMemory(X)
        self._columns = source.names
        self._labels = list(source.frame.columns if source.named else range(len(source.names)))
        named = all(isinstance(label, str) for label in self._labels)
        note_columns(self, Schema(source.names, [None] * len(source.names)), named)

        numeric = np.flatnonzero(_numeric(source))
        values = _numbers(source, [source.names[j] for j in numeric])
        weights = relative_weights(ALONE, plain_vector(sample_weight), source.n_rows)
        usable = ~np.isnan(values).any(axis=1) & (True if weights is None else weights > 0)
        n_rows, self._model = int(usable.sum()), None
        if len(numeric) > 1 and has_enough_rows(n_rows, len(numeric)):
            rows = Rows(values[usable], None if weights is None else weights[usable])
            self._model = ColumnModel.of(rows, numeric, source.names)
        self.r_squared_ = np.zeros(len(source.names))
        if self._model is None:
            warn(
                "ColumnRepair will change nothing: it needs two numeric columns that vary, and "
                f"{limits.ROWS_PER_TERM} complete rows for each. X has {n_rows:,} such rows "
                f"for {len(numeric):,} numeric columns.",
                RepairWarning,
            )
        else:
            self.r_squared_[self._model.columns] = self._model.r_squared
        return self

    def check(self, X: TableLike) -> RepairReport:
        """Which column of this batch `transform` would replace, and why. It changes nothing."""
        return self._judge(*self._read(X))[0]

    def transform(self, X: TableLike) -> TableLike:
        """The batch, with at most one column replaced, and its columns in the training order.

        A frame with columns that are not numbers stays a frame.
        """
        source, names = self._read(X)
        report, batch = self._judge(source, names)
        replacements = {}
        if report.column is not None and self._model is not None:
            action = "It was replaced by that regression." if self.replace else "It was left alone."
            warn(f"{report.reason} {action}", RepairWarning)
            if self.replace:
                j = self._labels.index(report.column)
                replacements[j] = self._model.predict(batch, j)
        if all(_numeric(source)):
            matrix = np.array(_numbers(source, names))
            for j, values in replacements.items():
                matrix[:, j] = values
            return matrix
        frame = source.frame[:, [source.names.index(name) for name in names]]
        for j, values in replacements.items():
            frame = frame.with_columns(
                frame[:, j].cast(nw.Float64).scatter(range(len(frame)), values)
            )
        return frame.to_native()

    def _read(self, X: TableLike) -> tuple[InMemory, list[str]]:
        """The batch, and its names for the training columns."""
        check_is_fitted(self)
        source = InMemory(X)
        names = match_columns(self, self._columns, source)
        if extra := [name for name in source.names if name not in names]:
            raise ValueError(f"X has columns that ColumnRepair was not fitted to: {some(extra)}.")
        return source, names

    def _judge(self, source: InMemory, names: list[str]) -> tuple[RepairReport, Array]:
        """The report, and the batch's values in the model's columns."""
        if (model := self._model) is None:
            return RepairReport(None, "Nothing could be learned in training.", {}, 0), np.empty(0)
        batch = _numbers(source, [names[j] for j in model.columns])
        labels = [self._labels[j] for j in model.columns]
        return judge_batch(model, batch, labels, self.threshold, self.min_r_squared), batch

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _numeric(source: InMemory) -> list[bool]:
    """Which of its columns hold numbers."""
    if not source.named:
        return [True] * len(source.names)
    return [kind.is_numeric() for kind in source.frame.schema.dtypes()]


def _numbers(source: InMemory, names: list[str]) -> Array:
    """Those columns, with NaN for a missing value."""
    if not names:
        return np.empty((source.n_rows, 0))
    return np.asarray(encoder.encode(source, names, dict.fromkeys(names, False), "fill").values[:])
