"""Tables to learn from and new rows, for every weigher and estimator."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from stablefit._backend.packed import is_sparse
from stablefit._data import encoder
from stablefit._data.columns import Batches, InMemory, as_frame, unnamed
from stablefit._data.comm import ALONE, Comm
from stablefit._data.device import to_host
from stablefit._data.disk import join, release, walk
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, MISSING_LEVEL, Schema
from stablefit._data.vectors import complete_rows, relative_weights, rows_of
from stablefit._utils.messages import find_columns, warn
from stablefit._utils.types import Array, Estimator, TableLike, VectorLike
from stablefit._utils.validation import check_choice, check_width

_MANY_LEVELS = 100


@dataclass(frozen=True)
class Table:
    rows: Rows
    schema: Schema
    target: Any = None  # y, for each of `rows`
    kept: Array | None = None  # which of the input's rows those are, if some were dropped

    def spread(self, values: Array) -> Array:
        """A float for each of the input's rows, with 0 for those that were dropped."""
        if (kept := self.kept) is None:
            return values

        def blocks() -> Iterator[Array]:
            start = 0
            for (part,) in walk(kept):
                block, count = np.zeros(len(part)), int(part.sum())
                block[part] = values[start : start + count]
                start += count
                release(values)
                yield block

        return join(blocks(), len(kept), on_disk=True)

    def spread_codes(self, codes: Array) -> Array:
        """A code for each of the input's rows, with -1 for those that were dropped."""
        return codes if self.kept is None else self.spread(codes + 1).astype(np.intp) - 1


def only_column(encoded: encoder.Encoded) -> Array:
    """Its value for each of the input's rows, with 0 for those that were dropped."""
    table = Table(Rows(encoded.values), Schema([], []), kept=encoded.kept)
    return table.spread(encoded.values[:, 0])


def learn_table(
    estimator: Estimator,
    X: TableLike,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
    *,
    environments: VectorLike = None,
    comm: Comm = ALONE,
) -> Table:
    """Read training data under the estimator's `missing`, and note its columns on the estimator.

    With "drop", a gap in `y`, `sample_weight` or `environments` drops its row too.
    """
    missing, y, sample_weight = estimator.missing, to_host(y), to_host(sample_weight)
    with comm.together():
        check_choice(missing, "missing", encoder.POLICIES)
        source = InMemory(X, int(comm.size == 1), _takes_packed(estimator))
        check_width(len(source.names), MAX_COLUMNS)
        vectors = (y, sample_weight, environments) if missing == "drop" else ()
        complete = complete_rows(vectors, source.n_rows)
        encoded = encoder.encode(source, source.names, {}, missing, complete=complete)
        y = rows_of(y, encoded.kept, "y")
        sample_weight = rows_of(sample_weight, encoded.kept, "sample_weight")
    _check_same_columns(comm.gather(source.names))
    weights = relative_weights(sample_weight, len(encoded.values), comm)
    schema = encoder.learn_schema(encoded, source.names, weights, missing, comm)
    kinds = source.frame.schema.items() if source.named else ()
    strings = [str(name) for name, kind in kinds if kind == nw.String]
    warn_of_many_levels(schema, source.n_rows if comm.size == 1 else math.inf, strings)
    named = source.named and all(isinstance(name, str) for name in source.frame.columns)
    note_columns(estimator, schema, named)
    X = encoder.matrix(encoded, source.names, schema, on_disk=source.on_disk)
    if not hasattr(estimator, "weigh"):  # only weighers work in blocks
        X = _whole(estimator, X)
    return Table(Rows(X, weights, comm), schema, y, encoded.kept)


def warn_of_many_levels(schema: Schema, n_rows: float, strings: Sequence[str]) -> None:
    """`strings` are the columns that nobody has declared to be categories."""
    for name, category in zip(schema.columns, schema.categories, strict=True):
        count = len(category.levels) if category else 0
        if count > max(20, n_rows / 2) or (count > _MANY_LEVELS and name in strings):
            warn(
                f"Column {name!r} has {count:,} different labels, and each becomes a column. "
                "If it holds identifiers, dates or numbers, drop it or convert it."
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


def match_columns(
    estimator: Estimator, columns: Sequence[str], source: Batches, spare: Sequence[str] = ()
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
        warn(f"X does not have valid feature names, but {kind} was fitted with feature names")
    return names


def in_training_order(estimator: Estimator, X: TableLike) -> TableLike:
    """A frame with the training columns alone, for code that takes them by position."""
    columns, frame = list(getattr(estimator, "feature_names_in_", ())), as_frame(X)
    if frame is None or not set(columns) & set(frame.columns):
        return X
    asker = f"The fitted {type(estimator).__name__}"
    return frame[:, find_columns(columns, list(map(str, frame.columns)), asker)].to_native()


def read_table(
    estimator: Estimator,
    X: TableLike,
    schema: Schema,
    y: VectorLike = None,
    sample_weight: VectorLike = None,
) -> Table:
    """Read new rows as the training data was read."""
    source, missing = InMemory(X, sparse=_takes_packed(estimator)), estimator.missing
    y, sample_weight = to_host(y), to_host(sample_weight)
    complete = complete_rows([y, sample_weight], source.n_rows) if missing == "drop" else None
    rows, kept = _read(estimator, source, schema, missing, complete)
    weights = relative_weights(rows_of(sample_weight, kept, "sample_weight"), len(rows), ALONE)
    return Table(Rows(rows, weights), schema, rows_of(y, kept, "y"), kept)


def read_matrix(estimator: Estimator, X: TableLike, schema: Schema) -> Array:
    """New rows to predict for. None can be left out, so "drop" fills their gaps too."""
    missing = "error" if estimator.missing == "error" else "fill"
    source = InMemory(X, sparse=_takes_packed(estimator))
    return _whole(estimator, _read(estimator, source, schema, missing, None)[0])


def with_gaps_filled(estimator: Estimator, X: TableLike, schema: Schema) -> TableLike:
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
            gaps = np.flatnonzero(np.isnan(series.to_numpy())).tolist()
            series = series.scatter(gaps, [mean] * len(gaps)) if gaps else series
        elif series.null_count():
            gaps = series.is_null()
            series = series.cast(nw.String).scatter(gaps.arg_true(), MISSING_LEVEL)
        columns.append(series)
    return frame.with_columns(*columns).to_native()


def _read(
    estimator: Estimator, source: Batches, schema: Schema, missing: str, complete: Array | None
) -> tuple[Any, Array | None]:
    features = match_columns(estimator, schema.columns, source)
    labelled = dict(zip(features, map(bool, schema.categories), strict=True))
    na_values = schema.reading.na_values if schema.reading else ()
    encoded = encoder.encode(
        source, features, labelled, missing, na_values=na_values, complete=complete
    )
    X = encoder.matrix(encoded, features, schema, on_disk=source.on_disk, new=source)
    return X, encoded.kept
