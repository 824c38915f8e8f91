"""The columns that an estimate needs beside the covariates: outcomes, clusters and strata."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stablefit._data.columns import InMemory, Labels, as_frame
from stablefit._data.row_order import RowIndex, index_of, warn_of_other_order
from stablefit._data.rows import Rows
from stablefit._data.schema import Reading
from stablefit._io.stream import Stream
from stablefit._utils.messages import find_columns, option
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._utils.validation import as_floats, as_vector, is_missing, label_codes


def outcome_names(outcome: object) -> list[str] | None:
    """The columns that `outcome` names, or None if it holds values."""
    names = list(outcome) if isinstance(outcome, list | tuple) else [outcome]
    if not names:
        raise ValueError("outcome is empty.")
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else None


def check_outcomes(values: Array, has_weight: Array, names: Sequence[object] | None) -> Array:
    """`values` has a column for each of `names`. None stands for one outcome without a name."""
    for row, column in np.argwhere(~np.isfinite(values) & has_weight[:, None])[:1]:
        subject = "outcome" if names is None else f"outcome {names[column]!r}"
        if np.isinf(values[row, column]):
            raise ValueError(f"{subject} contains infinity in row {row}.")
        raise ValueError(
            f"{subject} contains NaN in row {row}, which has weight. Leave such rows out of the "
            f"fit, as {option('missing', 'drop')} does for files whose {option('outcome')} is "
            "named. For a table in memory, drop them first, and fit again."
        )
    return values


def checked_in_shard(shard: Rows, values: Array, weights: Array, names: Sequence[object]) -> Array:
    mass = weights if shard.sample_weight is None else weights * shard.sample_weight
    return check_outcomes(values, mass > 0, names)


@dataclass(frozen=True)
class StudyColumns:
    """Reads values for the training rows, which are given as they are or by a column's name.

    `table` holds the named columns. `index` is that of the training rows, if pandas gave them one.
    """

    table: TableLike
    n_rows: int
    index: RowIndex | None = None
    reading: Reading | None = None

    def outcomes(self, outcome: object) -> tuple[list[object] | None, Array]:
        """Their names, or None for a single outcome; and a float64 column for each."""
        by_name = self._several(outcome)
        if by_name is not None and not by_name:
            raise ValueError("outcome is empty.")
        if by_name is None:
            return None, self.numbers(outcome, "outcome")[:, None]
        columns = [self.numbers(values, f"outcome {name!r}") for name, values in by_name.items()]
        return list(by_name), np.column_stack(columns)

    def _several(self, outcome: TableLike) -> dict[object, object] | None:
        if names := outcome_names(outcome):
            return None if isinstance(outcome, str) else {name: name for name in names}
        if isinstance(outcome, Mapping):
            return dict(outcome)
        if (frame := as_frame(outcome)) is not None:
            warn_of_other_order(self.index, outcome, "outcome")
            source = InMemory(outcome)
            return {key: _numbers_in(source, str(key)) for key in frame.columns}
        if np.ndim(outcome) == 2:
            return dict(enumerate(as_floats(outcome, "outcome").T))
        return None

    def numbers(self, given: VectorLike, argument: str) -> Array:
        """With NaN for a missing value."""
        if not isinstance(given, str):
            warn_of_other_order(self.index, given, argument)
        elif isinstance(self.table, Stream):
            given = self.table._loader("fill", self.reading).numbers(given)
        else:
            given = _numbers_in(self._frame(given, "outcome"), given)
        return as_vector(given, self.n_rows, argument).astype(np.float64, copy=False)

    def labels(self, given: VectorLike, argument: str, needed: Array) -> Labels:
        """Those of the `needed` rows must not be missing."""
        if not isinstance(given, str):
            warn_of_other_order(self.index, given, argument)
            found = _coded(np.asarray(given), argument)
        elif isinstance(self.table, Stream):
            found = self.table._loader("fill", self.reading).labels(given, argument)
        else:
            found = _coded(self._frame(given, argument).frame[given].to_numpy(), argument)
        if len(found.codes) != self.n_rows:
            raise ValueError(f"{argument} has {len(found.codes)} rows, but X has {self.n_rows}.")
        is_missing_level = np.array([level is None for level in found.levels])
        for row in np.flatnonzero(is_missing_level[found.codes] & needed)[:1]:
            raise ValueError(
                f"{option(argument)} has a missing label in row {row}. Give it a label, or leave "
                "the row out of the fit."
            )
        return found

    def _frame(self, name: str, argument: str) -> InMemory:
        if as_frame(self.table) is None:
            subject = "An outcome's name" if argument == "outcome" else f"A name for {argument}"
            raise ValueError(f"{subject} needs the Stream that holds it, or the data frame, as X=.")
        source = InMemory(self.table)
        find_columns([name], source.names, argument)
        return source


def _numbers_in(source: InMemory, name: str) -> Array:
    column = next(source.batches([name])).column(name, False)
    if isinstance(column, Labels):
        raise ValueError(
            f"The outcome {name!r} holds labels. For a level's share, pass a column that is true "
            "in its rows."
        )
    return column


def _coded(values: Array, argument: str) -> Labels:
    if values.shape[1:] == (1,):  # a frame with one column
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{argument} must hold one label for each row; got shape {values.shape}.")
    present = ~is_missing(values)
    levels, codes = label_codes(values[present], argument) if present.any() else (values[:0], 0)
    all_codes = np.full(len(values), len(levels))
    all_codes[present] = codes
    return Labels([*map(str, levels.tolist()), None], all_codes)


def training_index(fitted: RowIndex | None, X: TableLike) -> RowIndex | None:
    """A table that is passed again has been checked, and may have been given another index."""
    own = index_of(X)
    return fitted if own is None else own
