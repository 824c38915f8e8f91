"""The rows that a weigher is given, behind one interface. Spark's are in `spark_table`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

import narwhals.stable.v2 as nw

from stablefit._data.columns import as_frame, unnamed
from stablefit._data.comm import ALONE, Comm
from stablefit._data.encoded_table import EncodedTable, learn_table, note_columns, read_table
from stablefit._data.rank_rows import rows_among
from stablefit._data.schema import Reading, Schema
from stablefit._data.vectors import target_column
from stablefit._data.y_role import YRole
from stablefit._io.options import FitColumns
from stablefit._io.stream import Stream, as_stream
from stablefit._utils.types import Estimator, TableLike, VectorLike

_T = TypeVar("_T")


class TrainingData(ABC):
    """Rows that have not been read yet."""

    y: VectorLike  # as the user gave it
    keeps_row_values = True  # whether this process can hold a weight for each of its rows

    @property
    def weight_name(self) -> str | None:
        """The name of the existing weights, if they have one."""
        return None

    def checked(self, check: Callable[[], _T], options: Mapping[str, object]) -> _T:
        """The result of `check`. Where several processes fit together, `options` must agree."""
        return check()

    @abstractmethod
    def encoded(
        self, estimator: Estimator, role: YRole, matched: Sequence[object] | None = None
    ) -> AbstractContextManager[EncodedTable]:
        """The rows under the estimator's `missing`, for as long as the context lasts.

        It also sets the estimator's ``n_features_in_`` and ``feature_names_in_``. `matched` are
        the keys of the only columns that the weights will depend on, if not all.
        """


def training_data(
    X: TableLike, y: VectorLike = None, sample_weight: VectorLike = None, comm: Comm = ALONE
) -> TrainingData:
    if (stream := as_stream(X)) is None:
        return _InMemory(X, y, sample_weight, comm)
    return _Streamed(stream, y, sample_weight, comm if comm.size > 1 else stream._comm)


@dataclass
class AlreadyEncoded(TrainingData):
    """For an estimator that has read its table, and fits a weigher to it."""

    table: EncodedTable
    has_names: bool
    y: None = None

    def encoded(
        self, estimator: Estimator, role: YRole, matched: Sequence[object] | None = None
    ) -> AbstractContextManager[EncodedTable]:
        note_columns(estimator, self.table.schema, self.has_names)
        return nullcontext(self.table)


class _OnRanks(TrainingData):
    def __init__(self, X: TableLike, y: VectorLike, sample_weight: VectorLike, comm: Comm) -> None:
        self._X, self.y, self._sample_weight, self._comm = X, y, sample_weight, comm

    @property
    def weight_name(self) -> str | None:
        given = nw.from_native(self._sample_weight, series_only=True, pass_through=True)
        name = given.name if isinstance(given, nw.Series) else given
        return name if isinstance(name, str) else None

    def checked(self, check: Callable[[], _T], options: Mapping[str, object]) -> _T:
        with self._comm.together():
            result = check()
        first, *others = self._comm.gather(
            {**options, "using a Stream": isinstance(self._X, Stream)}
        )
        for rank, other in enumerate(others, 1):
            for name in (name for name in first if first[name] != other.get(name)):
                raise ValueError(
                    f"Ranks 0 and {rank} differ in {name}: {first[name]} and {other.get(name)}."
                )
        return result


class _InMemory(_OnRanks):
    def encoded(
        self, estimator: Estimator, role: YRole, matched: Sequence[object] | None = None
    ) -> AbstractContextManager[EncodedTable]:
        y = self.y if role.is_used else None
        table = learn_table(
            estimator, self._X, y, self._sample_weight, comm=self._comm, matched=matched
        )
        if role.is_used:
            y = table.rows.map(lambda shard: role.read(estimator, table.target, len(shard.X)))
            table = replace(table, target=y)
        return nullcontext(table)


class _Streamed(_OnRanks):
    def encoded(
        self, estimator: Estimator, role: YRole, matched: Sequence[object] | None = None
    ) -> AbstractContextManager[EncodedTable]:
        y = _column_name(estimator, role, self.y)
        asked = FitColumns(y, self._sample_weight, reads_y=role.is_used, matched=matched)
        table = self._X._learn(estimator.missing, asked, self._comm)
        columns = table.schema.columns
        note_columns(estimator, table.schema, columns != unnamed(len(columns)))
        return nullcontext(table)


class RemoteTable(ABC):
    """New rows that stay where they are, as Spark's do."""

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def opened(
        self, estimator: Estimator, schema: Schema, y: str | None, weight: str | None
    ) -> AbstractContextManager[EncodedTable]:
        """As `new_rows`, for as long as the context lasts. `y` and `weight` are columns' names."""


def opened_rows(
    estimator: Estimator, schema: Schema, X: TableLike, sample_weight: VectorLike
) -> AbstractContextManager[EncodedTable]:
    """As `new_rows`, for a table that may be remote."""
    if isinstance(X, RemoteTable):
        return X.opened(estimator, schema, None, sample_weight)
    return nullcontext(new_rows(estimator, schema, X, sample_weight=sample_weight))


def column_names(X: TableLike, fitted: Reading | None) -> list[str] | None:
    """None if the columns have no names. A Stream is opened as the `fitted` one was."""
    if isinstance(X, RemoteTable):
        return X.names
    if isinstance(X, Stream):
        X._follow(fitted)
        source = X._open(X._comm)
        return source.names if source.named else None
    return None if (frame := as_frame(X)) is None else list(map(str, frame.columns))


def new_rows(
    estimator: Estimator,
    schema: Schema,
    X: TableLike,
    role: YRole | None = None,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
    y_is_text: bool = False,
) -> EncodedTable:
    """Rows in the columns and levels of a fitted `schema`. `y` is read if `role` needs it."""
    if isinstance(X, EncodedTable):  # from a `RemoteTable`
        return X
    is_to_weigh = role is not None
    if role is not None and not role.is_needed_to_weigh:
        role = None
    if (stream := as_stream(X)) is None:
        table = read_table(estimator, X, schema, y if role else None, sample_weight)
        if role is None:
            return table
        return replace(table, target=role.read(estimator, table.target, len(table.rows.X)))
    fitted = schema.reading
    if y is None and fitted:
        y = fitted.y_column
    name = _column_name(estimator, role, y) if role else None
    loader = stream._loader(estimator.missing, fitted)
    table = loader.read(estimator, schema, name, y_is_text, sample_weight)
    if is_to_weigh or stream._weighed is None:
        stream._weighed = loader
    return replace(table, rows=rows_among(stream._comm, table.rows.X, table.rows.sample_weight))


def existing_weights(schema: Schema, X: TableLike, given: VectorLike) -> VectorLike:
    """The `sample_weight` of new rows. A Stream has the fit's column by default, and "" is none."""
    if isinstance(X, Stream) and given is None:
        X._follow(schema.reading)
        return X._fitted_weights(schema.reading)
    return None if isinstance(given, str) and not given else given


def _column_name(estimator: Estimator, role: YRole, y: VectorLike) -> VectorLike:
    """The column of a Stream that is y."""
    if not role.can_be_a_column:
        kind = type(estimator).__name__
        raise ValueError(f"{kind} takes an array or a frame, not files or batches.")
    if role.is_needed_to_weigh and y is None:
        target_column(estimator, y, 0)  # which raises scikit-learn's usual error
    return y if role.is_used or isinstance(y, str) else None
