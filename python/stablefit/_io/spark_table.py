"""A Spark frame's way to the encoder: on the executors, a block at a time."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from stablefit._data import encoder
from stablefit._data.columns import InMemory, from_arrow, holds_labels
from stablefit._data.disk import RowArray
from stablefit._data.encoded_table import (
    EncodedTable,
    Header,
    match_columns,
    note_columns,
    only_column,
    warn_of_many_levels,
)
from stablefit._data.encoder import Encoded, ShardTotals
from stablefit._data.rows import ShardSize
from stablefit._data.schema import MAX_COLUMNS, MissingCounts, Reading, Schema, unmatched_columns
from stablefit._data.spark_rows import BLOCK, BlockStore, Deferred, SparkRows
from stablefit._data.y_role import YRole
from stablefit._io.inputs import TrainingData
from stablefit._io.spark_bundles import Bundles
from stablefit._utils.types import Array, Arrow, Estimator
from stablefit._utils.validation import check_width

_BLOCK_VALUES = 1 << 22
# Batches are joined up to either size, since a call of `weigh` has a fixed cost.
_WEIGHED_ROWS, _WEIGHED_BYTES = 50_000, 1 << 23


def by_position(frame: DataFrame, names: Sequence[str] | None = None) -> DataFrame:
    """These columns under plain names, since Spark reads dots in a name and ignores its case."""
    known = frame.columns
    plain = frame.toDF(*(f"c{j}" for j in range(len(known))))
    for name in names or ():
        if known.count(name) > 1:
            raise ValueError(f"The frame has {known.count(name)} columns named {name!r}.")
    return plain if names is None else plain.select([f"c{known.index(name)}" for name in names])


def _no_rows(frame: DataFrame, names: list[str]) -> Arrow:
    """Those columns in Arrow's types, which must be numbers or labels."""
    empty = frame.sparkSession.createDataFrame([], by_position(frame, names).schema)
    table = empty.limit(0).toArrow().rename_columns(names)
    for field in table.schema:
        from_arrow(pa.array([], field.type), field.name, as_labels=False)
    return table


def holding_labels(frame: DataFrame, names: list[str]) -> dict[str, bool]:
    """For each of these columns, whether it holds labels and not numbers."""
    if not names:
        return {}
    fields = _no_rows(frame, list(dict.fromkeys(names))).schema
    return {field.name: holds_labels(field.type) for field in fields}


def block_store(
    frame: DataFrame, names: list[str], encode: Callable[[InMemory], Encoded]
) -> BlockStore:
    """Of those columns."""
    plain = by_position(frame, names)
    bundles = Bundles(plain)
    blocks = partial(_encoded, encode, names, max(4096, _BLOCK_VALUES // len(names)))
    return BlockStore(bundles.pack(plain), lambda batches: blocks(map(bundles.unpack, batches)))


@dataclass
class SparkData(TrainingData):
    """`y` and `weight` are columns' names."""

    frame: DataFrame
    features: list[str]
    y: str | None
    weight: str | None

    keeps_row_values = False

    @property
    def weight_name(self) -> str | None:
        return self.weight

    @contextmanager
    def encoded(
        self, estimator: Estimator, role: YRole, matched: Sequence[object] | None = None
    ) -> Iterator[EncodedTable]:
        features, weight, missing = self.features, self.weight, estimator.missing
        y = self.y if role.is_used else None
        unmatched = unmatched_columns(features, matched)
        with closing(self._store(y, missing, unmatched)) as store:
            blocks = store.collect(summary, BLOCK, features, weight)
            largest = max((block.largest_weight for block in blocks), default=1)
            if largest == 0:
                raise ValueError(f"Column {weight!r} is zero in every row.")
            weights = None if weight is None else Deferred(relative_weights, BLOCK, weight, largest)
            totals = _totals(store, blocks, features, weights, missing)
            schema = encoder.learn_schema(totals, features, missing)
            reading = Reading({}, [], [], weight, parsed=False, y_column=y)
            schema = replace(schema, reading=reading, unmatched=unmatched)
            rows = SparkRows(Deferred(_matrix, BLOCK, schema), weights, store=store)
            rows.note_sizes([block.size(schema, largest) for block in blocks])
            warn_of_many_levels(schema, rows.count, features)
            note_columns(estimator, schema, named=True)
            yield EncodedTable(
                rows, schema, None if y is None else Deferred(Encoded.target, BLOCK, y)
            )

    def _store(self, y: str | None, missing: str, unmatched: tuple[int, ...]) -> BlockStore:
        features, weight = self.features, self.weight
        if not features:
            raise ValueError("There is no column to work on.")
        check_width(len(features), MAX_COLUMNS)
        extras = [name for name in dict.fromkeys([y, weight]) if name is not None]
        names = [*features, *extras]
        labelled = holding_labels(self.frame, names)
        if weight is not None and labelled[weight]:
            raise ValueError(f"Column {weight!r} holds text, and sample_weight must be numbers.")

        def encode(source: InMemory) -> Encoded:
            return encoder.encode(
                source,
                features,
                labelled,
                missing,
                extras=extras,
                weight=weight,
                unmatched=unmatched,
            )

        return block_store(self.frame, names, encode)


class Summary(NamedTuple):
    """What the job that encodes a block tells of it."""

    n_rows: int
    dtype: np.dtype
    has_labels: bool
    largest_weight: float
    total: float  # of the weights, in units of the largest

    def size(self, schema: Schema, unit_weight: float) -> ShardSize:
        total = self.total * (self.largest_weight / unit_weight)
        return ShardSize(self.n_rows, total, len(schema.sources), self.dtype)


def summary(block: Encoded, features: list[str], weight: str | None) -> Summary:
    largest, total = 1.0, float(len(block.values))
    if weight is not None:
        largest = float(block.extras[weight].max(initial=0))
        total = float(relative_weights(block, weight, largest or 1).sum())
    has_labels = not block.levels.keys().isdisjoint(features)
    return Summary(len(block.values), block.values.dtype, has_labels, largest, total)


def relative_weights(block: Encoded, weight: str, unit: float) -> Array:
    return block.extras[weight] / unit


def _totals(
    store: BlockStore,
    blocks: list[Summary],
    features: list[str],
    weights: Deferred | None,
    missing: str,
) -> list[ShardTotals]:
    """As if the frame were one shard, or none if it has no rows."""
    if not blocks:
        return []
    if missing == "error" and not blocks[0].has_labels:  # a pass would have nothing to count
        n_rows, width = sum(block.n_rows for block in blocks), len(features)
        counts = MissingCounts(n_rows, 0, np.zeros(width, int))
        return [ShardTotals({}, np.zeros((2, width)), counts)]
    arguments = BLOCK, features, weights, missing
    return [store.reduce(encoder.shard_totals, *arguments, combine=_merged)]


def _merged(first: ShardTotals, second: ShardTotals) -> ShardTotals:
    """The totals of both shards' rows together."""
    level_weights = second.level_weights if first.level_weights is None else first.level_weights
    if first.level_weights and second.level_weights:
        level_weights = {}
        for name, own in first.level_weights.items():
            masses = Counter(own) + Counter(second.level_weights[name])  # of those with weight
            _check_levels(name, masses)
            level_weights[name] = dict(masses)
    missing = MissingCounts.total([first.missing, second.missing])
    return ShardTotals(level_weights, first.sums + second.sums, missing)


def _check_levels(name: str, levels: Sized) -> None:
    """On the executors, or the driver would be sent them all."""
    if len(levels) > MAX_COLUMNS:
        raise ValueError(
            f"Column {name!r} has over {MAX_COLUMNS:,} levels, which is the limit. If it holds "
            "identifiers, leave it out of columns=."
        )


def _encoded(
    encode: Callable[[InMemory], Encoded], names: list[str], n_rows: int, batches: Iterator[Arrow]
) -> Iterator[Encoded]:
    first_row = 0
    for table in _joined(batches, n_rows):
        block = encode(InMemory(table.rename_columns(names), first_row=first_row))
        for name, levels in block.levels.items():
            _check_levels(name, levels)
        first_row += len(table)
        yield block


def _joined(batches: Iterator[Arrow], n_rows: int, n_bytes: float = math.inf) -> Iterator[Arrow]:
    """Tables of consecutive batches, each ending with the batch that reaches either size."""
    waiting, count, size = [], 0, 0
    for batch in filter(len, batches):
        waiting.append(batch)
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= n_rows or size >= n_bytes:
            yield pa.Table.from_batches(waiting)
            waiting, count, size = [], 0, 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _matrix(block: Encoded, schema: Schema) -> RowArray:
    return encoder.matrix(block, schema.columns, schema, on_disk=True)


def features_for(
    weigher: Estimator, schema: Schema, frame: DataFrame, spare: list[str]
) -> list[str]:
    """The frame's names for the weigher's columns. Their types are checked before any job."""
    features = match_columns(weigher, schema.columns, Header(frame.columns, named=True), spare)
    types = _no_rows(frame, features).schema.types
    for name, kind, category in zip(features, types, schema.categories, strict=True):
        if holds_labels(kind) and not category:
            raise ValueError(f"Column {name!r} holds labels, but was numeric in training. Cast it.")
    return features


def with_weights(frame: DataFrame, weights_of: Callable[[Arrow], Array], name: str) -> DataFrame:
    """The frame with a last column, which `weights_of` computes from tables of its rows."""
    names, plain = frame.columns, by_position(frame)
    bundles = Bundles(plain)

    def weighed(batches: Iterator[Arrow]) -> Iterator[Arrow]:
        for table in _joined(map(bundles.unpack, batches), _WEIGHED_ROWS, _WEIGHED_BYTES):
            try:
                column = pa.array(weights_of(table.rename_columns(names)))
            except ValueError as error:
                raise ValueError(f"In a batch of {len(table):,} rows: {error}") from None
            yield from table.append_column("weight", column).to_batches()

    schema = type(plain.schema)([*plain.schema]).add("weight", "double")
    return bundles.pack(plain).mapInArrow(weighed, schema).toDF(*names, name)


def weights(
    weigher: Estimator, features: list[str], y: str | None, weight: str | None, table: Arrow
) -> Array:
    treatments = table[y].to_numpy() if weigher._y_role.is_needed_to_weigh else None
    learnt = weigher.weigh(table.select(features), treatments)
    if weight is None:
        return learnt
    source, schema = InMemory(table.select([weight])), weigher._schema
    missing = schema.missing_policy(weigher.missing)
    old = encoder.encode(
        source, [weight], {weight: False}, missing, weight=weight, na_values=schema.na_values
    )
    return learnt * only_column(old)
