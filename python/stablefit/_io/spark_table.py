"""A Spark frame's way to the encoder: on the executors, a block at a time."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from stablefit._data import encoder
from stablefit._data.columns import InMemory, from_arrow, holds_labels
from stablefit._data.encoder import Encoded
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS, Reading, Schema
from stablefit._data.spark_comm import SparkComm
from stablefit._data.table import Table, match_columns, only_column, warn_of_many_levels
from stablefit._utils.types import Array, Arrow, Estimator
from stablefit._utils.validation import check_width

_BLOCK_VALUES = 1 << 22


def by_position(frame: Any, names: Sequence[str] | None = None) -> Any:
    """These columns under plain names, since Spark reads dots in a name and ignores its case."""
    known = frame.columns
    plain = frame.toDF(*(f"c{j}" for j in range(len(known))))
    for name in names or ():
        if known.count(name) > 1:
            raise ValueError(f"The frame has {known.count(name)} columns named {name!r}.")
    return plain if names is None else plain.select([f"c{known.index(name)}" for name in names])


def _no_rows(frame: Any, names: list[str]) -> Arrow:
    """Those columns in Arrow's types, which must be numbers or labels."""
    empty = frame.sparkSession.createDataFrame([], by_position(frame, names).schema)
    table = empty.limit(0).toArrow().rename_columns(names)
    for field in table.schema:
        from_arrow(pa.array([], field.type), field.name, as_labels=False)
    return table


@contextmanager
def learned(
    frame: Any, features: list[str], y: str | None, weight: str | None, missing: str
) -> Iterator[Table]:
    """The training table, whose rows the executors hold until the block ends."""
    if not features:
        raise ValueError("There is no column to work on.")
    check_width(len(features), MAX_COLUMNS)
    extras = [name for name in dict.fromkeys([y, weight]) if name is not None]
    empty = _no_rows(frame, names := [*features, *extras])
    labelled = {field.name: holds_labels(field.type) for field in empty.schema}
    if weight is not None and labelled[weight]:
        raise ValueError(f"Column {weight!r} holds text, and sample_weight must be numbers.")

    def encode(source: InMemory) -> Encoded:
        return encoder.encode(source, features, labelled, missing, extras=extras, weight=weight)

    blocks = partial(_encoded, encode, names, max(4096, _BLOCK_VALUES // len(names)))
    with closing(SparkComm(by_position(frame, names), blocks, encode(InMemory(empty, 0)))) as comm:
        block, weights = comm.block, None
        if weight is not None:
            largest = max(comm.each(lambda: block.extras[weight].max(initial=0)), default=1)
            if largest == 0:
                raise ValueError(f"Column {weight!r} is zero in every row.")
            weights = comm.per_row(lambda: block.extras[weight] / largest)
        schema = encoder.learn_schema(block, features, weights, missing, comm)
        schema = replace(schema, reading=Reading({}, [], [], weight, parsed=False))
        X = comm.per_row(_matrix, block, schema)
        rows = Rows(X, weights, comm)
        warn_of_many_levels(schema, rows.count, features)
        yield Table(rows, schema, comm.per_row(Encoded.target, block, y))


def _encoded(encode: Any, names: list[str], n_rows: int, batches: Any) -> Iterator[Encoded]:
    first_row = 0
    for table in _joined(batches, n_rows):
        block = encode(InMemory(table.rename_columns(names), first_row=first_row))
        for name, levels in block.levels.items():
            if len(levels) > MAX_COLUMNS:  # or the driver would be sent them all
                raise ValueError(
                    f"Column {name!r} has over {MAX_COLUMNS:,} levels, which is the limit. If it "
                    "holds identifiers, leave it out of columns=."
                )
        first_row += len(table)
        yield block


def _joined(batches: Iterator[Arrow], n_rows: int) -> Iterator[Arrow]:
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch)) >= n_rows:
            yield pa.Table.from_batches(waiting)
            waiting, count = [], 0
    if count:
        yield pa.Table.from_batches(waiting)


def _matrix(block: Encoded, schema: Schema) -> Any:
    return encoder.matrix(block, schema.columns, schema, on_disk=True)


def features_for(weigher: Estimator, frame: Any, spare: list[str]) -> list[str]:
    """The frame's names for the weigher's columns. Their types are checked before any job."""
    schema = weigher._schema
    source: Any = SimpleNamespace(names=frame.columns, named=True)
    features = match_columns(weigher, schema.columns, source, spare)
    types = _no_rows(frame, features).schema.types
    for name, kind, category in zip(features, types, schema.categories, strict=True):
        if holds_labels(kind) and not category:
            raise ValueError(f"Column {name!r} holds labels, but was numeric in training. Cast it.")
    return features


def weights(
    weigher: Estimator, features: list[str], y: str | None, weight: str | None, table: Arrow
) -> Array:
    treatments = table[y].to_numpy() if weigher._weighs_on_y else None
    learnt = weigher.weigh(table.select(features), treatments)
    if weight is None:
        return learnt
    source, missing = InMemory(table.select([weight])), weigher.missing
    old = encoder.encode(source, [weight], {weight: False}, missing, weight=weight)
    return learnt * only_column(old)
