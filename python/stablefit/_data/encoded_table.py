"""Tables to learn from and new rows, for every weigher and estimator."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from stablefit._backend.packed import is_sparse
from stablefit._data import encoder
from stablefit._data.columns import Batches, InMemory, as_frame, unnamed
from stablefit._data.comm import ALONE, Comm
from stablefit._data.disk import RowArray, join, release, row_blocks
from stablefit._data.rank_rows import relative_weights, rows_among
from stablefit._data.row_order import RowIndex, common_index
from stablefit._data.rows import Rows
from stablefit._data.schema import (
    MAX_COLUMNS,
    MISSING_LEVEL,
    MissingCounts,
    Schema,
    unmatched_columns,
)
from stablefit._data.vectors import complete_rows, plain_vector, rows_of
from stablefit._utils.messages import find_columns, warn
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import check_choice, check_width
from stablefit._utils.warning_classes import ColumnWarning

_MANY_LEVELS = 100


@dataclass(frozen=True)
class Unknowns:
    """What one shard of new rows lacks, or has that the training rows did not."""

    missing: MissingCounts
    unseen: Mapping[int, RowArray]  # by the schema's column: which rows have an unknown level
    labels: Mapping[int, RowArray]  # for the same columns: each row's label

    @classmethod
    def of(
        cls,
        encoded: encoder.Encoded,
        features: Sequence[str],
        schema: Schema,
        source: encoder.NewRows,
    ) -> "Unknowns":
        unseen = encoder.unseen_levels(encoded, features, schema, source)
        labels = {j: encoder.labels_in(encoded, j, features[j]) for j in unseen}
        return cls(encoded.missing_counts(features), unseen, labels)

    def counts(self, schema: Schema) -> MissingCounts:
        """With unknown levels among the missing values."""
        by_column = self.missing.by_column.copy()
        for j, flags in self.unseen.items():
            levels = schema.categories[j].levels  # type: ignore[union-attr]
            if self.missing.n_dropped == 0 and MISSING_LEVEL not in levels:
                by_column[j] = 0  # they were filled with a level that is itself unseen
            by_column[j] += sum(np.count_nonzero(block) for (block,) in row_blocks(flags))
        return replace(self.missing, by_column=by_column)


@dataclass(frozen=True)
class EncodedTable:
    """The rows of an input as a matrix, with the layout of its columns."""

    rows: Rows
    schema: Schema
    target: VectorLike = None  # y, for each of `rows`
    kept: Array | None = None  # which of the input's rows those are, if some were dropped
    unknowns: Unknowns | None = None  # if they are new rows
    index: RowIndex | None = None  # of the input's rows, if they are training rows from pandas
    encoded: encoder.Encoded | None = None  # what `rows` was made from, with nothing filled

    def spread(self, values: Array) -> Array:
        """A float for each of the input's rows, with 0 for those that were dropped."""
        if (kept := self.kept) is None:
            return values

        def blocks() -> Iterator[Array]:
            start = 0
            for (mask,) in row_blocks(kept):
                block, count = np.zeros(len(mask)), int(mask.sum())
                block[mask] = values[start : start + count]
                start += count
                release(values)
                yield block

        return join(blocks(), len(kept), on_disk=True)

    def spread_codes(self, codes: Array) -> Array:
        """A code for each of the input's rows, with -1 for those that were dropped."""
        return codes if self.kept is None else self.spread(codes + 1).astype(np.intp) - 1


def only_column(encoded: encoder.Encoded) -> Array:
    """Its value for each of the input's rows, with 0 for those that were dropped."""
    table = EncodedTable(Rows(encoded.values), Schema([], []), kept=encoded.kept)
    return table.spread(encoded.values[:, 0])


def learn_table(
    estimator: Estimator,
    X: TableLike,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
    *,
    environments: VectorLike = None,
    comm: Comm = ALONE,
    matched: Sequence[object] | None = None,
) -> EncodedTable:
    """Read training data under the estimator's `missing`, and note its columns on the estimator.

    With "drop", a missing value in `y`, `sample_weight` or `environments` drops its row too.
    `matched` are the keys of the only columns that the weights will depend on, if not all.
    """
    index = common_index(X, y=y, sample_weight=sample_weight, environments=environments)
    missing, y, sample_weight = estimator.missing, plain_vector(y), plain_vector(sample_weight)
    with comm.together():
        check_choice(missing, "missing", encoder.POLICIES)
        source = InMemory(X, int(comm.size == 1), _takes_packed(estimator))
        check_width(len(source.names), MAX_COLUMNS)
        vectors = (y, sample_weight, environments) if missing == "drop" else ()
        complete = complete_rows(vectors, source.n_rows)
        unmatched = unmatched_columns(source.names, matched)
        encoded = encoder.encode(
            source, source.names, {}, missing, complete=complete, unmatched=unmatched
        )
        y = rows_of(y, encoded.kept, "y")
        sample_weight = rows_of(sample_weight, encoded.kept, "sample_weight")
    _check_same_columns(comm.gather(source.names))
    weights = relative_weights(comm, sample_weight, len(encoded.values))
    schema = schema_among(comm, encoded, source.names, weights, missing)
    schema = replace(schema, unmatched=unmatched)
    kinds = source.frame.schema.items() if source.named else ()
    strings = [str(name) for name, kind in kinds if kind == nw.String]
    warn_of_many_levels(schema, source.n_rows if comm.size == 1 else math.inf, strings)
    named = source.named and all(isinstance(name, str) for name in source.frame.columns)
    note_columns(estimator, schema, named)
    X = encoder.matrix(encoded, source.names, schema, on_disk=source.on_disk)
    if hasattr(estimator, "weigh"):  # only weighers work in blocks
        return EncodedTable(rows_among(comm, X, weights), schema, y, encoded.kept, index=index)
    rows = rows_among(comm, _whole(estimator, X), weights)
    return EncodedTable(rows, schema, y, encoded.kept, index=index, encoded=encoded)


def schema_among(
    comm: Comm, encoded: encoder.Encoded, columns: list[str], weights: RowArray | None, missing: str
) -> Schema:
    """The schema of all ranks' rows."""
    with comm.together():
        own = encoder.shard_totals(encoded, columns, weights, missing)
    return encoder.learn_schema(comm.gather(own), columns, missing)


def warn_of_many_levels(schema: Schema, n_rows: float, strings: Sequence[str]) -> None:
    """`strings` are the columns that nobody has declared to be categories."""
    for name, category in zip(schema.columns, schema.categories, strict=True):
        count = len(category.levels) if category else 0
        if count > max(20, n_rows / 2) or (count > _MANY_LEVELS and name in strings):
            warn(
                f"Column {name!r} has {count:,} different labels, and each becomes a column. "
                "If it holds identifiers, dates or numbers, drop it or convert it.",
                ColumnWarning,
            )


def _takes_packed(estimator: Estimator) -> bool:
    return getattr(estimator, "_takes_packed", False)


def _whole(estimator: Estimator, X: Any) -> Any:
    return X[:] if _takes_packed(estimator) else np.asarray(X[:])


def note_columns(estimator: Estimator, schema: Schema, named: bool) -> None:
    """Set the attributes that scikit-learn expects."""
    estimator.n_features_in_ = len(schema.columns)
    estimator.__dict__.pop("feature_names_in_", None)
    if named:
        estimator.feature_names_in_ = np.array(schema.columns, object)


def _check_same_columns(by_rank: list[list[str]]) -> None:
    for rank, columns in enumerate(by_rank):
        if columns != by_rank[0]:
            odd = sorted(set(columns) ^ set(by_rank[0]))
            detail = f"{odd[0]!r} is on one only" if odd else "their order differs"
            raise ValueError(f"Ranks 0 and {rank} have different columns: {detail}.")


class Header(NamedTuple):
    names: list[str]
    named: bool  # or the names only stand for positions


def match_columns(
    estimator: Estimator,
    columns: Sequence[str],
    source: Batches | Header,
    spare: Sequence[str] = (),
) -> list[str]:
    """The source's names for the training columns. Positions count only if a side has no names."""
    names, kind = [name for name in source.names if name not in spare], type(estimator).__name__
    named = hasattr(estimator, "feature_names_in_")
    shared = len(set(columns) & set(source.names))
    if source.named and (named or shared):
        return find_columns(columns, source.names, f"The fitted {kind}")
    if len(names) != len(columns):
        raise ValueError(
            f"X has {len(names)} features, but {kind} is expecting {len(columns)} features as "
            "input."
        )
    if named and columns != unnamed(len(columns)):
        warn(
            f"X does not have valid feature names, but {kind} was fitted with feature names",
            ColumnWarning,
        )
    return names


def in_training_order(estimator: Estimator, X: TableLike, schema: Schema | None) -> TableLike:
    """A frame with the training columns alone, for code that takes them by position.

    The schema also has the names that are not text, which ``feature_names_in_`` never holds.
    """
    columns = schema.columns if schema else list(getattr(estimator, "feature_names_in_", ()))
    frame = as_frame(X)
    names = [] if frame is None else [str(name) for name in frame.columns]
    if not set(columns) & set(names):
        return X
    find_columns(columns, names, f"The fitted {type(estimator).__name__}")
    positions = {name: j for j, name in enumerate(names)}
    return frame[:, [positions[name] for name in columns]].to_native()


def read_table(
    estimator: Estimator,
    X: TableLike,
    schema: Schema,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
) -> EncodedTable:
    """Read new rows as the training data was read."""
    source = InMemory(X, sparse=_takes_packed(estimator))
    missing = schema.missing_policy(estimator.missing)
    common_index(X, y=y, sample_weight=sample_weight)
    y, sample_weight = plain_vector(y), plain_vector(sample_weight)
    complete = complete_rows([y, sample_weight], source.n_rows) if missing == "drop" else None
    table = _read(estimator, source, schema, missing, complete)
    rows, kept = table.rows.X, table.kept
    weights = relative_weights(ALONE, rows_of(sample_weight, kept, "sample_weight"), len(rows))
    return replace(table, rows=Rows(rows, weights), target=rows_of(y, kept, "y"))


def read_matrix(estimator: Estimator, X: TableLike, schema: Schema) -> Array:
    """New rows to predict for. None can be left out, so "drop" fills their missing values too."""
    missing = "error" if estimator.missing == "error" else "fill"
    source = InMemory(X, sparse=_takes_packed(estimator))
    return _whole(estimator, _read(estimator, source, schema, missing, None).rows.X)


def with_missing_filled(estimator: Estimator, X: TableLike, schema: Schema) -> TableLike:
    """X in its own container, for another library's model."""
    if (frame := as_frame(X)) is None:
        filled: Any = read_matrix(estimator, X, schema)
        return filled.tocsr() if is_sparse(filled) else filled
    assert schema.means is not None
    columns = []
    for j, (series, category) in enumerate(
        zip(frame.iter_columns(), schema.categories, strict=True)
    ):
        if category is None:
            series, mean = series.cast(nw.Float64), float(schema.means[schema.sources == j][0])
            absent = np.flatnonzero(np.isnan(series.to_numpy())).tolist()
            series = series.scatter(absent, [mean] * len(absent)) if absent else series
        elif series.null_count():
            absent = series.is_null()
            series = series.cast(nw.String).scatter(absent.arg_true(), MISSING_LEVEL)
        columns.append(series)
    return frame.with_columns(*columns).to_native()


def _read(
    estimator: Estimator, source: Batches, schema: Schema, missing: str, complete: Array | None
) -> EncodedTable:
    features = match_columns(estimator, schema.columns, source)
    labelled = dict(zip(features, map(bool, schema.categories), strict=True))
    encoded = encoder.encode(
        source,
        features,
        labelled,
        missing,
        na_values=schema.na_values,
        complete=complete,
        unmatched=schema.unmatched,
    )
    X = encoder.matrix(encoded, features, schema, on_disk=source.on_disk, new=source)
    unknowns = Unknowns.of(encoded, features, schema, source)
    return EncodedTable(Rows(X), schema, kept=encoded.kept, unknowns=unknowns)
