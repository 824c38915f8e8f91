"""A Spark frame as new rows for a fitted weigher: for drift, for an estimate, or as a target."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from stablefit._data import encoder
from stablefit._data.columns import InMemory, Labels
from stablefit._data.disk import RowArray
from stablefit._data.encoded_table import EncodedTable, Unknowns
from stablefit._data.encoder import Encoded
from stablefit._data.schema import Schema
from stablefit._data.spark_rows import BLOCK, Deferred, SparkRows
from stablefit._io import spark_table
from stablefit._io.inputs import RemoteTable
from stablefit._utils.types import Array, Estimator

_OUTCOMES = "outcomes"


class _TypedSource(NamedTuple):
    parsed: bool = False


@dataclass
class SparkTable(RemoteTable):
    """`outcomes` and `labels` are carried beside the rows. `labels` has one for each purpose."""

    frame: DataFrame
    outcomes: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def outcome_values(self) -> Any:
        """For the opened rows' methods: a matrix, with NaN for a missing value."""
        return Deferred(_carried, BLOCK, _OUTCOMES)

    def label_values(self, purpose: str) -> Any:
        return Deferred(_carried, BLOCK, purpose) if purpose in self.labels else None

    @contextmanager
    def opened(
        self, estimator: Estimator, schema: Schema, y: str | None, weight: str | None
    ) -> Iterator[EncodedTable]:
        extras = [name for name in dict.fromkeys([y, weight]) if name is not None]
        carried = [*self.outcomes, *self.labels.values()]
        features = spark_table.features_for(estimator, schema, self.frame, [*extras, *carried])
        numbers = [*filter(None, [weight]), *self.outcomes]
        for name, is_text in spark_table.holding_labels(self.frame, numbers).items():
            if is_text:
                raise ValueError(f"Column {name!r} holds text, and must be numbers. Cast it.")
        labelled = spark_table.holding_labels(self.frame, extras)
        labelled |= dict(zip(features, map(bool, schema.categories), strict=True))
        encode = partial(
            encoder.encode,
            features=features,
            labelled=labelled,
            missing=schema.missing_policy(estimator.missing),
            extras=extras,
            weight=weight,
            na_values=schema.na_values,
            unmatched=schema.unmatched,
        )
        outcomes, labels = self.outcomes, self.labels
        names = list(dict.fromkeys([*features, *extras, *carried]))
        store = spark_table.block_store(
            self.frame, names, lambda source: _carrying(encode(source), source, outcomes, labels)
        )
        with closing(store):
            found = store.collect(_summary, BLOCK, features, schema, weight)
            if not found:
                raise ValueError("The frame has no rows.")
            summaries, unseen = zip(*found, strict=True)
            for name in unseen[0]:
                encoder.warn_of_unseen(name, set().union(*(block[name] for block in unseen)))
            largest = max(block.largest_weight for block in summaries) or 1
            weights = weight and Deferred(spark_table.relative_weights, BLOCK, weight, largest)
            rows = SparkRows(Deferred(_matrix, BLOCK, features, schema), weights, store=store)
            rows.note_sizes([block.size(schema, largest) for block in summaries])
            unknowns = Deferred(Unknowns.of, BLOCK, features, schema, _TypedSource())
            target = y and Deferred(Encoded.target, BLOCK, y)
            yield EncodedTable(rows, schema, target, unknowns=unknowns)  # type: ignore[arg-type]


def _summary(
    block: Encoded, features: list[str], schema: Schema, weight: str | None
) -> tuple[spark_table.Summary, dict[str, set[str]]]:
    unseen = encoder.unseen_labels(block, features, schema, _TypedSource())
    return spark_table.summary(block, features, weight), unseen


def _matrix(block: Encoded, features: list[str], schema: Schema) -> RowArray:
    return encoder.matrix(block, features, schema, on_disk=True, new=_TypedSource())


def _carried(block: Encoded, purpose: str) -> Array:
    return block.carried[purpose]


def _carrying(
    block: Encoded, source: InMemory, outcomes: Sequence[str], labels: Mapping[str, str]
) -> Encoded:
    batch, kept = next(source.batches([])), slice(None) if block.kept is None else block.kept
    carried = {}
    if outcomes:
        columns = [batch.column(name, False) for name in outcomes]
        carried[_OUTCOMES] = np.array(columns, np.float64).T[kept]
    for purpose, name in labels.items():
        column = batch.column(name, True)
        assert isinstance(column, Labels)
        codes = column.codes[kept]
        if np.array([level is None for level in column.levels])[codes].any():
            raise ValueError(
                f"{purpose} has a missing label, in column {name!r}. Give it a label, or leave the "
                "row out of the fit."
            )
        carried[purpose] = np.array(column.levels, str)[codes]
    return replace(block, carried=carried)
