"""The contract that every weigher keeps: reading, limits, the report, new rows and saving."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from stablefit._data.columns import unnamed
from stablefit._data.comm import ALONE, Comm
from stablefit._data.encoder import POLICIES
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.table import Table, learn_table, note_columns, read_table
from stablefit._data.vectors import target_column
from stablefit._io.stream import as_stream
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._utils.messages import warn
from stablefit._utils.types import (
    Array,
    FilePath,
    Seed,
    TableLike,
    VectorLike,
)
from stablefit._utils.validation import check_choice, check_number, check_weight_limits
from stablefit._weighers import storage
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.drift import Drift, measure
from stablefit._weighers.report import Report


class Weigher(TableEstimator, ABC):
    min_ess: float
    min_weight: float
    max_weight: float | None
    max_iter: int
    tol: float
    random_state: Seed
    verbose: bool | None

    # The attributes that `save` writes. Their names are part of the format.
    _FITTED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "ess_", "converged_", "n_iter_"),
        *("_schema", "_means", "_function", "_report", "_overfitted"),
    )
    _PER_ROW: ClassVar[tuple[str, ...]] = ("weights_",)
    _UNSAVED: ClassVar[tuple[str, ...]] = ()  # the user's own rows, which are None after `load`
    # What `_fit` takes as y: nothing, "environments", or "treatments", which `weigh` needs too.
    _y_holds: ClassVar[str | None] = None
    _overfitted: bool
    _cure = ""  # what to try if a report's balance has problems

    @abstractmethod
    def _solve(self, table: Table, stats: ColumnStats, limits: Limits) -> tuple[Solution, Report]:
        """Find the weights of the rows that `_learn_rows` gave."""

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
        return self._fit(X, y, sample_weight, ALONE)

    def weigh(self, X: TableLike, y: VectorLike = None) -> Array:
        """Weights for new rows, from the function that gave ``weights_``, and never above those.

        Their mean is near 1 if the new rows are like the training rows, and there were many of
        those for each pair of columns.

        Parameters
        ----------
        X : array, data frame or Stream, with the columns seen in `fit`
        y : array of shape (n_rows,), optional
            The treatment, for a weigher that has one. For a Stream, a column's name.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self, "ess_")
        stream = as_stream(X)
        table = self._read_new(stream or X, y, replace(self._schema, means=self._means))
        with (stream._comm if stream else ALONE).together():
            return self._weigh_table(table)

    def drift(self, X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None) -> Drift:
        """Weigh new rows, and say how far they have moved and whether the weights still work.

        It warns if they do not.

        Parameters
        ----------
        X, y
            As for `weigh`.
        sample_weight : array of shape (n_rows,), optional
            Weights that the new rows already have. For a Stream, a column's name.

        Returns
        -------
        Drift
            It prints, and has ``weights``, ``ess``, ``shifts`` and ``problems``.
        """
        check_is_fitted(self, "ess_")
        stream = as_stream(X)
        schema, comm = replace(self._schema, means=self._means), stream._comm if stream else ALONE
        table = self._usable(self._read_new(stream or X, y, schema, sample_weight=sample_weight))
        with comm.together():
            self._warn_if_overfitted()
            learnt, rows = self._scored(table), replace(self._new_rows(table), comm=comm)
        found = measure(
            self._report, self._means, rows, self._moved(rows), learnt, table.spread(learnt)
        )
        if found.problems and comm.rank == 0:
            warn(" ".join([*found.problems, "Fit the weigher again on recent rows."]))
        return found

    @property
    def sample_weight_name_(self) -> str | None:
        """The column of existing weights, if the fit took them from a Stream."""
        check_is_fitted(self, "ess_")
        return self._schema.reading.weight_column if self._schema.reading else None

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
        fitted = {name: getattr(self, name) for name in names if hasattr(self, name)}
        kind = storage.saved_class(self)
        known = kind._get_param_names()
        options = {name: value for name, value in self._plain_options().items() if name in known}
        storage.save(path, kind.__name__, options, fitted)

    def _read_new(
        self,
        X: TableLike,
        y: VectorLike,
        schema: Schema,
        with_y: bool = True,
        sample_weight: VectorLike = None,
    ) -> Table:
        with_y &= self._weighs_on_y
        if (stream := as_stream(X)) is not None:
            name = self._y_name(y) if with_y else None
            reader = stream._reader(self.missing, schema.reading)
            return reader.read(self, schema, name, self._y_labels, sample_weight)
        table = read_table(self, X, schema, y if with_y else None, sample_weight)
        if with_y:
            table = replace(table, target=self._read_y(table.target, len(table.rows.X)))
        return table

    def _plain_options(self) -> dict[str, Any]:
        """The options, as values that need no pickle."""
        return dict(self.get_params(deep=False))

    def _check_options(self) -> Limits:
        check_choice(self.missing, "missing", POLICIES)
        *limits, tol = map(self._option, ["min_ess", "min_weight", "max_weight", "tol"])
        min_ess, low, high = check_weight_limits(*limits)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(tol, "tol", 0)
        return Limits(min_ess, low, high, self.max_iter, float(tol))

    def _option(self, name: str) -> Any:
        return getattr(self, name)

    @property
    def _weighs_on_y(self) -> bool:
        return self._y_holds == "treatments"

    @property
    def _y_labels(self) -> bool:
        """Whether the training rows' y was text."""
        return False

    def _read_y(self, y: VectorLike, n_rows: int) -> Any:
        return target_column(self, y, n_rows)

    def _y_name(self, y: VectorLike) -> Any:
        """The column of a Stream that is y. Even if y is ignored, that column is no feature."""
        if self._weighs_on_y and y is None:
            target_column(self, y, 0)
        return y if self._y_holds or isinstance(y, str) else None

    @all_or_nothing
    def _fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike, comm: Comm) -> Self:
        stream = as_stream(X)
        if stream is not None and comm.size == 1:
            comm = stream._comm
        with comm.together():
            self._check_options()
        if comm.size > 1:
            self._check_agreement(comm, stream is not None)
        self._note_y(y)
        if stream is not None:
            table = stream._learn(self.missing, self._y_name(y), sample_weight, comm)
            columns = table.schema.columns
            note_columns(self, table.schema, columns != unnamed(len(columns)))
            return self._fit_table(table)
        table = learn_table(self, X, y if self._y_holds else None, sample_weight, comm=comm)
        with comm.together():
            if self._y_holds:
                table = replace(table, target=self._read_y(table.target, len(table.rows.X)))
        return self._fit_table(table)

    def _note_y(self, y: VectorLike) -> None:
        """See y as the user gave it, before any row is dropped."""

    def _check_agreement(self, comm: Comm, streams: bool) -> None:
        options = self.get_params(deep=False)
        own = {k: v for k, v in options.items() if v is None or isinstance(v, int | float | str)}
        own |= dict.fromkeys(["verbose", "device", "random_state"])
        first, *others = comm.gather(
            {"the class": type(self).__name__, "using a Stream": streams} | own
        )
        for rank, other in enumerate(others, 1):
            for name in (name for name in first if first[name] != other.get(name)):
                raise ValueError(
                    f"Ranks 0 and {rank} differ in {name}: {first[name]} and {other.get(name)}."
                )

    def _learn_rows(self, table: Table) -> tuple[Rows, Schema]:
        """The matrix that the method works on. Any columns that it adds come first."""
        return table.rows, table.schema

    def _new_rows(self, table: Table) -> Rows:
        return table.rows

    def _moved(self, rows: Rows) -> Rows:
        """Of `_new_rows`, those that ``ess_`` is about."""
        return rows

    @property
    def _card(self) -> Any:
        """The GPU to fit on, or None."""
        return None

    def _usable(self, table: Table) -> Table:
        return table if self._takes_packed else replace(table, rows=table.rows.unpacked())

    def _fit_table(self, table: Table) -> Self:
        limits, table = self._check_options(), self._usable(table)
        rows, schema = self._learn_rows(table)
        stats = ColumnStats(rows.on(self._card), schema)
        solution, report = self._solve(table, stats, limits)
        self._report: Report = report
        self._schema, self._function = table.schema, solution.function
        self._means = stats.means[-len(table.schema.sources) :]
        self.weights_, self.ess_ = table.spread(solution.weights), solution.ess
        self.converged_, self.n_iter_ = solution.converged, solution.n_iter
        if not solution.converged:
            left = max((abs(pair[3]) for pair in report.worst_pairs(1)), default=0)
            warn(
                f"{type(self).__name__} stopped at max_iter={self.max_iter} with an ESS of "
                f"{self.ess_:.3f} (the floor is {limits.min_ess}) and correlations of up to "
                f"{left:.3f} left. The weights respect their limits, but are not the best. "
                "Raise max_iter, tol or min_ess.",
                ConvergenceWarning,
            )
        if limits.min_ess < 1:
            self._warn_of_balance()
        return self

    def _warn_of_balance(self) -> None:
        if self._report.balance and (problems := self._report.balance.problems):
            warn(" ".join([*problems, self._cure]))

    def _weigh_table(self, table: Table) -> Array:
        self._warn_if_overfitted()
        return table.spread(self._scored(self._usable(table)))

    def _warn_if_overfitted(self) -> None:
        if self._overfitted:
            warn(
                "The weigher had fewer than two rows for each pair of features, so its weights "
                "carry over poorly to new rows. Fit a weigher on those rows instead."
            )

    def _scored(self, table: Table) -> Array:
        scores = self._function.clipped_scores(self._new_rows(table))
        return self._function.finish(scores, self._report.max_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._weighs_on_y
        return tags
