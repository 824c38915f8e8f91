"""The contract that every weigher keeps: reading, limits, the report, new rows and saving."""

import os
import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from stablefit._rows import Rows
from stablefit._schema import Schema, Table
from stablefit._solvers.floor import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._stream import as_stream
from stablefit._table import learn_table, read_table, target_column
from stablefit._team import ALONE, Team
from stablefit._validation import Array, check_number, check_weight_limits
from stablefit._weighers import storage
from stablefit._weighers.report import Report
from stablefit._weighers.survey import Survey


class Weigher(BaseEstimator, ABC):
    min_ess: float
    min_weight: float
    max_weight: float | None
    max_iter: int
    tol: float
    random_state: Any
    verbose: bool | None

    # The attributes that `save` writes. Their names are part of the format.
    _FITTED: ClassVar[tuple[str, ...]] = (
        *("n_features_in_", "ess_", "converged_", "n_iter_"),
        *("_schema", "_means", "_function", "_report", "_overfitted"),
    )
    _PER_ROW: ClassVar[tuple[str, ...]] = ("weights_",)
    # What `_fit` takes as y: nothing, "environments", or "treatments", which `weigh` needs too.
    _y_holds: ClassVar[str | None] = None
    _overfitted: bool

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("stablefit."):
            storage.WEIGHERS[cls.__name__] = cls

    @abstractmethod
    def _solve(self, table: Table, survey: Survey, limits: Limits) -> tuple[Solution, Report]:
        """Find the weights of the rows that `_learn_rows` gave."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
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

    def weigh(self, X: Any, y: Any = None) -> Array:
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
        if (stream := as_stream(X)) is not None:
            name = self._y_name(y) if self._weighs_on_y else None
            return self._weigh_table(self._read_stream(stream._reader(ALONE), name))
        matrix = read_table(self, X, self._schema)
        target = self._read_y(y, len(matrix)) if self._weighs_on_y else None
        return self._weigh_table(Table(Rows(matrix), self._schema, target))

    def report(self) -> Report:
        """What the weights did to the training rows. Print it, or read its attributes."""
        check_is_fitted(self, "ess_")
        return self._report

    def save(self, path: str | os.PathLike[str], *, weights: bool = True) -> None:
        """Write the fitted weigher to a file that `stablefit.load` opens. It holds no pickle.

        Parameters
        ----------
        path : str or Path
        weights : bool, default=True
            Whether to include ``weights_``. Without them the size does not depend on the rows.
        """
        check_is_fitted(self, "ess_")
        names = [*self._FITTED, "feature_names_in_", *self._PER_ROW * bool(weights)]
        fitted = {name: getattr(self, name) for name in names if hasattr(self, name)}
        kind = next(c.__name__ for c in type(self).__mro__ if c in storage.WEIGHERS.values())
        known = storage.WEIGHERS[kind]._get_param_names()
        options = {name: value for name, value in self._plain_options().items() if name in known}
        storage.save(path, kind, options, fitted)

    def _plain_options(self) -> dict[str, Any]:
        """The options, as values that need no pickle."""
        return dict(self.get_params(deep=False))

    def _check_options(self) -> Limits:
        min_ess, low, high = check_weight_limits(self.min_ess, self.min_weight, self.max_weight)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(self.tol, "tol", 0)
        return Limits(min_ess, low, high, self.max_iter, float(self.tol))

    @property
    def _weighs_on_y(self) -> bool:
        return self._y_holds == "treatments"

    def _read_y(self, y: Any, n_rows: int) -> Any:
        return target_column(self, y, n_rows)

    def _y_name(self, y: Any) -> Any:
        """The column of a Stream that is y. Even if y is ignored, that column is no feature."""
        if self._weighs_on_y and y is None:
            target_column(self, y, 0)
        return y if self._y_holds or isinstance(y, str) else None

    def _fit(self, X: Any, y: Any, sample_weight: Any, team: Team) -> Self:
        with team.together():
            self._check_options()
        stream = as_stream(X)
        if team.size > 1:
            self._check_agreement(team, stream is not None)
        if stream is not None:
            table = stream._reader(team).learn(self._y_name(y), sample_weight)
            self.n_features_in_ = len(table.schema.columns)
            self.feature_names_in_ = np.array(table.schema.columns, object)
            if table.schema.columns == [f"x{j}" for j in range(self.n_features_in_)]:
                del self.feature_names_in_
            return self._fit_table(table)
        matrix, base, schema = learn_table(self, X, sample_weight, team)
        with team.together():
            target = self._read_y(y, len(matrix)) if self._y_holds else None
        return self._fit_table(Table(Rows(matrix, base, team), schema, target))

    def _check_agreement(self, team: Team, streams: bool) -> None:
        options = self.get_params(deep=False)
        own = {k: v for k, v in options.items() if v is None or isinstance(v, int | float | str)}
        own |= dict.fromkeys(["verbose", "device", "random_state"])
        first, *others = team.gather(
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

    def _fit_table(self, table: Table) -> Self:
        limits = self._check_options()
        survey = Survey(*self._learn_rows(table))
        solution, report = self._solve(table, survey, limits)
        self._report: Report = report
        self._schema, self._function = table.schema, solution.function
        self._means = survey.means[-len(table.schema.sources) :]
        self.weights_, self.ess_ = table.spread(solution.weights), solution.ess
        self.converged_, self.n_iter_ = solution.converged, solution.n_iter
        if not solution.converged:
            left = max((abs(pair[3]) for pair in report.worst_pairs(1)), default=0)
            warnings.warn(
                f"{type(self).__name__} stopped at max_iter={self.max_iter} with an ESS of "
                f"{self.ess_:.3f} (the floor is {self.min_ess}) and correlations of up to "
                f"{left:.3f} left. The weights respect their limits, but are not the best. "
                "Raise max_iter, tol or min_ess.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    def _read_stream(self, reader: Any, y: str | None, sample_weight: str | None = None) -> Table:
        return reader.read(self._schema, self._means, y, sample_weight)

    def _weigh_table(self, table: Table) -> Array:
        if self._overfitted:
            warnings.warn(
                "The weigher had fewer than two rows for each pair of features, so its weights "
                "carry over poorly to new rows. Fit a weigher on those rows instead.",
                stacklevel=3,
            )
        scores = self._function.clipped_scores(self._new_rows(table))
        return table.spread(self._function.finish(scores, self._report.max_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._weighs_on_y
        return tags
