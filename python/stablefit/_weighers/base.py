"""The contract that every weigher keeps: reading, limits, the report, new rows and saving."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stablefit._data.disk import row_blocks
from stablefit._data.encoded_table import EncodedTable, Unknowns
from stablefit._data.encoder import POLICIES
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.schema import MissingCounts, Schema
from stablefit._data.y_role import IGNORED, YRole
from stablefit._io.inputs import TrainingData, existing_weights, new_rows, training_data
from stablefit._io.stream import as_stream
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import WeightFunction
from stablefit._utils.convergence import ConvergenceWarning
from stablefit._utils.messages import warn
from stablefit._utils.types import Array, FilePath, Seed, TableLike, VectorLike
from stablefit._utils.validation import check_choice, check_number, check_weight_limits
from stablefit._utils.warning_classes import BalanceWarning, DriftWarning, OverfitWarning
from stablefit._weighers import storage
from stablefit._weighers.drift import Drift, measure, warning_text
from stablefit._weighers.drift_alarms import Thresholds
from stablefit._weighers.fit import FitInput, Fitted, Target, Weighed
from stablefit._weighers.report import Report

_MAY_DIFFER_BETWEEN_RANKS = {"verbose", "device", "random_state"}


class Weigher(TableEstimator, ABC):
    """A method writes `_solve`, which sets no attribute. This class does the rest."""

    min_ess: float
    min_weight: float
    max_weight: float | None
    max_iter: int
    tol: float
    random_state: Seed
    verbose: bool | None

    _y_role: ClassVar[YRole] = IGNORED
    _takes_target: ClassVar[bool] = False
    # The attributes that `save` writes. Their names are part of the format.
    _FITTED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "ess_", "converged_", "n_iter_"),
        *("_schema", "_means", "_function", "_report", "_overfitted"),
    )
    _PER_ROW: ClassVar[tuple[str, ...]] = ("weights_",)
    _UNSAVED: ClassVar[tuple[str, ...]] = ()  # the user's own rows, which are None after `load`

    weights_: Array
    _schema: Schema
    _means: Array  # of the matrix's columns
    _function: WeightFunction
    _report: Report
    _overfitted: bool

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        storage.register(cls)

    @abstractmethod
    def _solve(self, data: FitInput) -> Fitted:
        """Find the weights."""

    def _check_options(self) -> None:
        """A method with options of its own checks them here, before any row is read."""

    def _floors_and_tol(self) -> tuple[float, float, float]:
        """`min_ess`, `min_weight` and `tol`, for a method in which they depend on other options."""
        return self.min_ess, self.min_weight, self.tol

    def _matched(self, target: TableLike) -> list[object] | None:
        """The keys of the only columns that the weights will depend on, if not all."""
        return None

    def _plain_options(self) -> dict[str, object]:
        """The options, as values that can be saved without pickle."""
        return dict(self.get_params(deep=False))

    def _apply(self, table: EncodedTable) -> Weighed:
        """Weigh new rows. A method whose function also reads `y` puts that beside them here."""
        return Weighed(table.rows, self._weights_of(table.rows), table.rows)

    @property
    def _imbalance_hint(self) -> str:
        return ""

    @property
    def _y_is_text(self) -> bool:
        return False

    def fit(self, X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None) -> Self:
        """Learn a weight for each row.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns), or Stream
            A frame's string and categorical columns are one-hot encoded, each as one group. Paths,
            and an iterator of batches, are read as a `Stream`.
        y : array of shape (n_rows,), optional
            Ignored, unless the class says what it holds. For a Stream, a column's name.
        sample_weight : array of shape (n_rows,), optional
            Weights that the rows already have. A weight of 2 counts as the row twice. For a
            Stream, a column's name.

        Returns
        -------
        self
        """
        return self._fit(training_data(X, y, sample_weight))

    def weigh(self, X: TableLike, y: VectorLike = None) -> Array:
        """Weights for new rows, by the same rule as ``weights_``, and capped at their largest.

        Their mean is near 1 if the new rows are like the training rows, and there were many of
        those for each pair of columns. A row gets a weight of 1 if it has a level that the fit did
        not see, in a category that the weigher decorrelates or balances against a treatment.

        Parameters
        ----------
        X : array, data frame or Stream, with the columns seen in `fit`
        y : array of shape (n_rows,), optional
            The treatment, for a weigher that has one. For a Stream, a column's name, which is the
            fit's by default.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self._new_table(X, y)
        return table.spread(self._weighed(table).weights)

    def drift(
        self,
        X: TableLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        *,
        max_correlation: float = 0.5,
        max_imbalance: float = 0.2,
        min_ess_ratio: float = 0.5,
        max_missing: float = 0.25,
        min_variance_ratio: float = 0.1,
        max_shift: float | None = None,
    ) -> Drift:
        """Weigh new rows, and say how they differ and whether the weights still work.

        It warns of either. A figure past one of the thresholds is a failure, unless chance explains
        it in that many rows.

        Parameters
        ----------
        X, y
            As for `weigh`.
        sample_weight : array of shape (n_rows,), optional
            Weights that the new rows already have. For a Stream, a column's name. By default that
            is the fit's, if the rows have it, and "" means none.
        max_correlation : float, default=0.5
            How much more weighted rank correlation a pair of columns may have than the fit left it.
            Correlation that the weights add to the rows' own counts twice.
        max_imbalance : float, default=0.2
            For a balancer: how many deviations further from its target, or from the other treatment
            groups', a weighted mean may be than the fit left it. For a continuous treatment it is
            a correlation.
        min_ess_ratio : float, default=0.5
            The least effective sample size, as a fraction of the fit's.
        max_missing : float, default=0.25
            How far the share of a column's missing values and unknown levels may rise.
        min_variance_ratio : float, default=0.1
            A column has collapsed if its ranks keep less than this fraction of their variance.
        max_shift : float, optional
            How many deviations a mean may move. By default a move of over 0.5 is a difference, and
            no move is a failure.

        Returns
        -------
        Drift
            It prints, and has ``weights``, ``ess``, ``shifts``, ``differences`` and ``failures``.
        """
        check_is_fitted(self, "ess_")
        thresholds = Thresholds(
            max_correlation=max_correlation,
            max_imbalance=max_imbalance,
            min_ess_ratio=min_ess_ratio,
            max_missing=max_missing,
            min_variance_ratio=min_variance_ratio,
            max_shift=max_shift,
        )
        X = as_stream(X) or X
        table = self._new_table(X, y, existing_weights(self._schema, X, sample_weight))
        weighed, unknowns = self._weighed(table), table.unknowns
        assert unknowns is not None
        schema = table.schema
        missing = MissingCounts.total(table.rows.collect(lambda _: unknowns.counts(schema)))
        weights = table.spread(weighed.weights)
        found = measure(self._report, schema, weighed, weights, missing, thresholds)
        if found.problems and table.rows.is_first:
            warn(warning_text(found), DriftWarning)
        return found

    @property
    def sample_weight_name_(self) -> str | None:
        """The column of existing weights, if the fit took them from a Stream."""
        check_is_fitted(self, "ess_")
        return self._schema.reading.weight_column if self._schema.reading else None

    @property
    def y_name_(self) -> str | None:
        """The column of treatments or environments, if the fit took them from a Stream."""
        check_is_fitted(self, "ess_")
        return self._schema.reading.y_column if self._schema.reading else None

    def report(self) -> Report:
        """What the weights did to the training rows. Print it, or read its attributes."""
        check_is_fitted(self, "ess_")
        return self._report

    def save(self, path: FilePath, *, weights: bool = True) -> None:
        """Write the fitted weigher to a file that `stablefit.load` opens. It holds no pickle.

        Parameters
        ----------
        path : str, Path or URL
        weights : bool, default=True
            Whether to include ``weights_``. Without them the size does not depend on the rows.
        """
        check_is_fitted(self, "ess_")
        names = [*self._FITTED, "feature_names_in_", *(self._PER_ROW if weights else ())]
        fitted = {name: self.__dict__[name] for name in names if name in self.__dict__}
        kind = storage.saved_class(self)
        known = kind._get_param_names()
        options = {name: value for name, value in self._plain_options().items() if name in known}
        storage.save(path, kind.__name__, options, fitted)

    @all_or_nothing
    def _fit(
        self, source: TrainingData, target: TableLike = None, target_weight: VectorLike = None
    ) -> Self:
        """The one way to a fit: from memory, files, ranks or Spark."""
        limits = source.checked(self._limits, self._comparable_options())
        if self._takes_target and target is None:
            kind = type(self).__name__
            raise ValueError(f"{kind} needs target=: a table, or columns' means and shares.")
        labels = self._y_role.labels(source.y)
        with source.encoded(self, self._y_role, self._matched(target)) as table:
            rows = self._in_usable_form(table.rows)
            goal = None if target is None else Target(target, target_weight, source.weight_name)
            data = FitInput(
                rows, table.schema, limits, table.target, labels, goal, table.kept, table.index
            )
            self._keep(table, self._solve(data))
        if not source.keeps_row_values:
            self._forget_rows()
        if not self.converged_:
            self._warn_of_early_stop(limits)
        if limits.min_ess < 1:
            self._warn_of_imbalance()
        return self

    def _keep(self, table: EncodedTable, fitted: Fitted) -> None:
        solution, means = fitted.solution, fitted.report.mean_before
        assert means is not None
        self._schema, self._function, self._report = table.schema, solution.function, fitted.report
        self._means = means[-len(table.schema.sources) :]  # a treatment's columns come first
        self._overfitted = fitted.is_overfitted
        self.ess_, self.converged_, self.n_iter_ = solution.ess, solution.converged, solution.n_iter
        for name, value in fitted.attributes.items():
            setattr(self, name, value)
        for name, values in {"weights_": solution.weights, **fitted.row_attributes}.items():
            setattr(self, name, None if values is None else table.spread(values))

    def _forget_rows(self) -> None:
        """As `save` with weights=False leaves it."""
        for name in (*self._PER_ROW, *self._UNSAVED):
            self.__dict__.pop(name, None)

    def _without_rows(self) -> Self:
        """A copy that is small enough to send to other processes."""
        small = copy(self)
        small._forget_rows()
        return small

    def _limits(self) -> Limits:
        """Checks every option."""
        self._check_options()
        min_ess, min_weight, tol = self._floors_and_tol()
        check_choice(self.missing, "missing", POLICIES)
        floor, low, high = check_weight_limits(min_ess, min_weight, self.max_weight)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(tol, "tol", 0)
        return Limits(floor, low, high, self.max_iter, float(tol))

    def _comparable_options(self) -> dict[str, object]:
        """Those in which ranks that fit together must agree."""
        return {"the class": type(self).__name__} | {
            name: value
            for name, value in self.get_params(deep=False).items()
            if isinstance(value, int | float | str | None) and name not in _MAY_DIFFER_BETWEEN_RANKS
        }

    def _in_usable_form(self, rows: Rows) -> Rows:
        return rows if self._takes_packed else rows.unpacked()

    @property
    def _schema_for_new_rows(self) -> Schema:
        return replace(self._schema, means=self._means)

    def _new_table(
        self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None
    ) -> EncodedTable:
        check_is_fitted(self, "ess_")
        schema = self._schema_for_new_rows
        table = new_rows(self, schema, X, self._y_role, y, sample_weight, self._y_is_text)
        if self._overfitted:
            warn(
                "The weigher had fewer than two rows for each mean or correlation that it "
                "controls, so its weights carry over poorly to new rows. Fit a weigher on those "
                "rows instead.",
                OverfitWarning,
            )
        return replace(table, rows=self._in_usable_form(table.rows))

    def _weights_of(self, rows: Rows) -> Array:
        return self._function.weights_of(rows, self._report.max_weight)

    def _weighed(self, table: EncodedTable) -> Weighed:
        """The fit learned nothing of how an unseen level goes with the other columns."""
        weighed, sources = self._apply(table), table.schema.sources
        assert table.unknowns is not None
        in_a_pair = self._report._targeted[-len(sources) :].sum(axis=1) > 0
        decorrelated = np.bincount(sources, in_a_pair) > 0
        weights = table.rows.map(_ones_if_unseen, weighed.weights, table.unknowns, decorrelated)
        return replace(weighed, weights=weights)

    def _warn_of_early_stop(self, limits: Limits) -> None:
        left = max((abs(after) for *_, after in self._report.worst_pairs(1)), default=0)
        warn(
            f"{type(self).__name__} stopped at max_iter={self.max_iter} with an ESS of "
            f"{self.ess_:.3f} (the floor is {limits.min_ess}) and correlations of up to "
            f"{left:.3f} left. The weights respect their limits, but are not the best. "
            "Raise max_iter, tol or min_ess.",
            ConvergenceWarning,
        )

    def _warn_of_imbalance(self) -> None:
        if self._report.balance and (problems := self._report.balance.problems):
            warn(" ".join([*problems, self._imbalance_hint]), BalanceWarning)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._y_role.is_needed_to_weigh
        return tags


def _ones_if_unseen(shard: Rows, weights: Array, unknowns: Unknowns, columns: Array) -> Array:
    """In place, for the rows with an unseen level in one of the flagged `columns`."""
    for column, is_unseen in unknowns.unseen.items():
        if columns[column]:
            for block, flags in row_blocks(weights, is_unseen):
                block[flags] = 1
    return weights
