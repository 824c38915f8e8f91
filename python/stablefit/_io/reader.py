"""Following a `ColumnPlan`: from a source's Arrow batches to encoded rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stablefit._data import encoder
from stablefit._data.columns import Batch, Labels, from_arrow
from stablefit._data.disk import Lazy, RowArray, row_blocks
from stablefit._data.encoded_table import EncodedTable, Unknowns, only_column, schema_among
from stablefit._data.rank_rows import rows_among
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._io.batches import Place
from stablefit._io.plan import ColumnPlan
from stablefit._io.source import Source
from stablefit._utils.messages import option
from stablefit._utils.types import Array, Arrow


class Reader:
    """Reads a source as a plan says, and decides nothing. To the encoder it is a `Batches`."""

    on_disk = True

    def __init__(self, source: Source, plan: ColumnPlan) -> None:
        self._source, self._plan = source, plan
        self.names, self.named, self.parsed = source.names, source.named, bool(source.untyped)
        self.most_rows, self.matrix = source.n_rows, source.matrix

    def training_rows(self) -> EncodedTable:
        """The rows, with the schema that is learned from them."""
        plan, comm = self._plan, self._source.comm
        features, encoded = list(plan.features), self._encode()
        weights, largest = self._relative_weights(encoded)
        if largest == 0:
            raise ValueError(f"Column {plan.weight!r} is zero in every row.")
        schema = schema_among(comm, encoded, features, weights, plan.missing.policy)
        schema = replace(schema, unmatched=plan.unmatched)
        rows = rows_among(comm, encoder.matrix(encoded, features, schema, on_disk=True), weights)
        target = encoded.target(plan.target)
        return EncodedTable(rows, schema, target, encoded.kept, encoded=encoded)

    def new_rows(self, schema: Schema) -> EncodedTable:
        """The rows, in the columns and levels of a fit's `schema`."""
        plan, encoded = self._plan, self._encode()
        weights, _ = self._relative_weights(encoded)
        with self._source.failing_together():
            matrix = encoder.matrix(encoded, plan.features, schema, on_disk=True, new=self)
            rows = Rows(matrix, weights)
        unknowns = Unknowns.of(encoded, plan.features, schema, self)
        return EncodedTable(rows, schema, encoded.target(plan.target), encoded.kept, unknowns)

    def weights(self) -> Array:
        """The plan's one column, with 0 in the rows that are dropped for a missing value."""
        return only_column(self._encode())

    def numbers(self) -> Array:
        """The plan's one column, with NaN for a missing value unless those are errors."""
        return _with_nan_where_dropped(self._encode())

    def labels(self) -> Labels:
        """The plan's one column."""
        (name,) = self._plan.features
        na_values = self._plan.missing.codes
        encoded = encoder.encode(self, [name], {name: True}, "drop", na_values=na_values)
        levels = encoded.levels[name]
        codes = np.nan_to_num(_with_nan_where_dropped(encoded), nan=len(levels)).astype(np.intp)
        return Labels([*levels, None], codes)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch, place in self._source.batches(columns, "Converting"):
            yield Batch(
                len(batch), partial(self._column, batch, place), partial(_fault, batch, place)
            )

    def _column(self, batch: Arrow, place: Place, name: str, as_labels: bool) -> Array | Labels:
        typed = self._plan[name].typed(batch[name], place.is_text, self._plan.missing)
        return from_arrow(typed, name, as_labels)

    def _encode(self) -> encoder.Encoded:
        plan, features = self._plan, list(self._plan.features)
        labelled = {name: plan[name].is_category for name in [*features, *plan.extras]}
        with self._source.failing_together():
            encoded = encoder.encode(
                self,
                features,
                labelled,
                plan.missing.policy,
                extras=plan.extras,
                weight=plan.weight,
                na_values=plan.missing.codes,
                unmatched=plan.unmatched,
            )
            self._source.check_no_totals(encoded.values)
        return encoded

    def _relative_weights(self, encoded: encoder.Encoded) -> tuple[RowArray | None, float]:
        """The existing weights divided by the largest on any rank, and that largest."""
        if self._plan.weight is None:
            return None, 1
        weights = encoded.extras[self._plan.weight]
        maxima = np.array([block.max() for (block,) in row_blocks(weights)])
        largest = max(self._source.concatenated(maxima), default=1)
        return Lazy(lambda block: block / (largest or 1), weights).if_large(), largest


def _with_nan_where_dropped(encoded: encoder.Encoded) -> Array:
    """Its one column, with a value for each of the input's rows."""
    if encoded.kept is None:
        return encoded.values[:, 0]
    column = np.full(len(encoded.kept), np.nan)
    column[encoded.kept] = encoded.values[:, 0]
    return column


def _fault(batch: Arrow, place: Place, name: str, row: int, what: str) -> str:
    """The message for a value that the encoder refuses, with its file and row."""
    value, where = batch[name][row].as_py(), place.of(row)
    if what == encoder.NEGATIVE:
        return f"Column {name!r} is negative in {where}."
    if what == "infinity":
        hint = f"Correct it, or add it to {option('na_values')} to count it as missing."
        return f"Column {name!r} has {value!r} in {where}. {hint}"
    spelling = f" ({value!r})" if isinstance(value, str) and value else ""
    message = f"Column {name!r} has a missing value{spelling} in {where}."
    if spelling and value.isalpha():
        message += f" If it is a real label, name it in {option('keep_values')}."
    return message
