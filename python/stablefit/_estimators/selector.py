"""A feature selector that drops insignificant columns, stand-ins and effects of the target."""

from typing import Self

import numpy as np
from sklearn.utils import Tags

from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.vectors import read_targets, row_count, target_column
from stablefit._estimators.selecting import Selecting
from stablefit._solvers.evidence import limits, stand_ins
from stablefit._solvers.evidence.effects import find_effects
from stablefit._solvers.evidence.selection import Selection
from stablefit._solvers.evidence.standardised import has_enough_rows, prepare
from stablefit._solvers.evidence.table import Evidence
from stablefit._utils.messages import warn
from stablefit._utils.types import TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._utils.warning_classes import SelectionWarning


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
        The columns dropped because their effect fell, or as effects of the target whose link is
        weak in some rows. Others are dropped as insignificant.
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
        check_number(self.min_ess, "min_ess", 0.01, 1)
        check_number(self.threshold, "threshold", 0)
        table = learn_table(self, X, y, sample_weight)
        rows, sources = table.rows, table.schema.sources
        count = row_count(sample_weight, table.kept, len(rows.X))
        column = target_column(self, table.target, len(rows.X))
        targets = read_targets(column, self.task, rows.sample_weight)
        data = prepare(rows, targets, table.schema.names, count).discounted()
        kept = np.ones(len(sources), bool)
        unstable, left = ~kept, np.ones(len(kept))
        if not has_enough_rows(count, len(kept)) or not data.target_varies:
            warn(
                f"StableSelector keeps every column: its tests need {limits.ROWS_PER_TERM} rows "
                f"for each, and a target that varies. X has {count:,.0f} rows for {len(kept):,}.",
                SelectionWarning,
            )
        else:
            # Effects of the target go first: with one in the model, causes look like stand-ins.
            evidence = Evidence()
            if self.min_ess < 1:
                unstable[list(find_effects(data, evidence))] = True
            selection = Selection(data, sources, self.min_ess, self.threshold)
            tests = {stand_ins.STAND_IN: stand_ins.mimics_target}
            if data.labels:
                tests[stand_ins.TAKEN_OVER] = stand_ins.taken_over
            outcome = selection.run(tests, evidence, excluded=unstable)
            kept, unstable, left = outcome.kept, unstable | outcome.stand_in, outcome.left
            if not outcome.any_effect:
                warn("No column has a significant effect. The strongest is kept.", SelectionWarning)
        self._schema = table.schema
        self.support_ = np.bincount(sources, kept) > 0
        self.unstable_ = np.bincount(sources, unstable) > 0
        self.survival_ = np.bincount(sources, left) / np.bincount(sources)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
