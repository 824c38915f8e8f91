from typing import Self

import numpy as np
from sklearn.utils import Tags

from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.table import learn_table
from stablefit._data.vectors import check_classes, read_values, row_count, target_column
from stablefit._estimators.selecting import Selecting
from stablefit._solvers.linear import standardised_table
from stablefit._solvers.selection import Selection
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import check_choice, check_number, label_codes, looks_like_classes

_MAX_CLASSES = 256
_ROWS_PER_COLUMN = 5


class StableSelector(Selecting, TableEstimator):
    """Keeps the columns whose effect on the target survives reweighting.

    Put it in a Pipeline before a model, which is then fitted without weights. A `sample_weight` of
    whole numbers counts rows, so divide rounded survey weights by their mean.

    Parameters
    ----------
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" takes labels, two distinct numbers, and whole numbers with up to 20 distinct values
        as classes.
    min_ess : float, default=0.5
        The effective sample size of the weights. 1 only drops the insignificant columns.
    threshold : float, default=3.0
        In standard errors: how large an effect, and a fall in it, must be to count.
    missing : {"error", "drop", "fill"}, default="error"
        As for `Decorrelator`.

    Attributes
    ----------
    support_ : ndarray of bool, shape (n_columns,)
    unstable_ : ndarray of bool, shape (n_columns,)
        The columns dropped because their effect fell. Others are dropped as insignificant.
    survival_ : ndarray of shape (n_columns,)
        The share of a column's coefficient that the weights left, or 1 if it was never tested.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> np.flatnonzero(sf.StableSelector().fit(X, y).unstable_)
    array([9])
    """

    def __init__(
        self,
        *,
        task: str = "auto",
        min_ess: float = 0.5,
        threshold: float = 3.0,
        missing: str = "error",
    ) -> None:
        self.task = task
        self.min_ess = min_ess
        self.threshold = threshold
        self.missing = missing

    @all_or_nothing
    def fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> Self:
        """Choose the columns.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            A categorical column is kept or dropped whole.
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Whole numbers count rows. Other weights are relative.

        Returns
        -------
        self
        """
        check_choice(self.task, "task", ["auto", "regression", "classification"])
        check_number(self.min_ess, "min_ess", 0.01, 1)
        check_number(self.threshold, "threshold", 0)
        table = learn_table(self, X, y, sample_weight)
        matrix, schema = table.rows.X, table.schema
        count = row_count(sample_weight, table.kept, len(matrix))
        sample_weight = table.rows.sample_weight
        targets, labels = self._targets(
            target_column(self, table.target, len(matrix)), sample_weight
        )
        rows, _, n_values = standardised_table(table.rows, targets, schema.names)
        split = targets.shape[1]
        kept = np.ones(matrix.shape[1], bool)
        unstable, left = ~kept, np.ones(len(kept))
        if count < _ROWS_PER_COLUMN * len(kept) or n_values[:split].max() == 1:
            warn(
                f"StableSelector keeps every column: its tests need {_ROWS_PER_COLUMN} rows for "
                f"each, and a target that varies. X has {count:,.0f} rows for {len(kept):,}."
            )
        else:
            kept, unstable, left = Selection(
                rows.X[:, split:],
                rows.X[:, :split],
                np.ones(len(matrix))
                if sample_weight is None
                else sample_weight * (count / sample_weight.sum()),
                schema.sources,
                n_values[split:] > 2,
                self.min_ess,
                self.threshold,
                labels,
            ).run()
        self.support_ = np.bincount(schema.sources, kept) > 0
        self.unstable_ = np.bincount(schema.sources, unstable) > 0
        self.survival_ = np.bincount(schema.sources, left) / np.bincount(schema.sources)
        return self

    def _targets(self, column: Array, sample_weight: Array | None) -> tuple[Array, bool]:
        """The target's columns, and whether they are indicators of classes."""
        if self.task != "regression":
            levels, codes = label_codes(column, "y")
            present = np.flatnonzero(np.bincount(codes, sample_weight))
            if self.task == "classification" or looks_like_classes(levels[present]):
                check_classes(len(present), _MAX_CLASSES)
                return codes[:, None] == present[int(len(present) == 2) :], True
        return read_values(column)[:, None], False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
