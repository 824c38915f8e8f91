"""A source's rows, written out again with their weights."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa

from stablefit._data.disk import release
from stablefit._io import passing, write
from stablefit._io.loader import Loader
from stablefit._io.options import RANK
from stablefit._io.plan import ColumnPlan
from stablefit._io.source import Source
from stablefit._io.summary import Summary
from stablefit._utils.atomic import atomic_write, check_apart
from stablefit._utils.messages import find_columns, option
from stablefit._utils.types import Array, Arrow, FilePath
from stablefit._utils.urls import plain
from stablefit._utils.validation import check_finite

_BLANK_ROWS = 1 << 17


class Output:
    """A file to write. Making one checks what can be checked before any long work.

    `name` is the new column's. With `alone`, only the column `id` is written beside it.
    """

    def __init__(
        self, source: Source, path: FilePath, name: str, alone: bool, id: str | None, escape: bool
    ) -> None:
        self._source, self._name, self._label = source, name, plain(path)
        self._path = source.own_path(self._label)
        self._sharded = RANK in self._label  # whether each rank writes a file of its own
        self._writes = self._sharded or source.is_first_rank
        self._writer = write.writer_for(self._path, escape, quote_empty=not source.text_columns)
        self._alone = alone or self._writer is write.write_npy
        ids = find_columns([id] if id else [], source.names, option("id"))
        self._passed = ids if self._alone else source.names
        if not name.strip() or name in (self._passed or ["row"]):
            raise ValueError(
                f"The output cannot take a new column {name!r}. Choose another name with "
                f"{option('weight_name')}."
            )
        write.check_writable(self._writer, [source.schema.field(n) for n in self._passed])
        with source.failing_together():
            if self._writes:
                check_apart([self._path], source.paths)

    @contextmanager
    def writing(
        self, last_loader: Callable[[], Loader], existing: str | None
    ) -> Iterator[Callable[[Array], Summary]]:
        """The file appears only if the block, and every rank, succeeds."""
        source = self._source
        by_position = not self._passed or self._writer is write.write_npy
        with ExitStack() as files, ExitStack() as agreement:

            def write_rows(weights: Array) -> Summary:
                loader, weights = last_loader(), np.asarray(weights, np.float64)
                if weights.ndim != 1:
                    raise ValueError(f"weights must be a vector; got shape {weights.shape}.")
                check_finite(weights, name="weights", after_block=lambda: release(weights))
                with source.failing_together():
                    source.check_unchanged(by_position)
                summary = Summary.of(source, loader.plan, weights, self._label)
                schema = self._schema(loader.plan)
                old = loader.existing_weights(existing) if existing else None
                offset = source.rows_before(len(weights))
                batches = self._batches(loader.plan, weights, old, schema, offset)
                if not self._sharded:
                    batches = source.to_first_rank(batches)
                file = files.enter_context(atomic_write(self._path)) if self._writes else None
                if file:
                    self._writer(file, schema, batches)
                else:
                    list(batches)
                agreement.enter_context(source.failing_together())
                if self._passed or existing:  # the rows were read again in the meantime
                    source.check_unchanged(by_position)
                if file:
                    file.flush()
                return summary

            yield write_rows

    def _schema(self, plan: ColumnPlan) -> Arrow:
        given = self._source.schema
        typed = self._writer is write.write_parquet and not self._alone
        kinds = passing.numeric_types(self._source, plan) if typed else {}
        columns = [(name, kinds.get(name, given.field(name).type)) for name in self._passed]
        fields = [*(columns or [("row", pa.int64())]), (self._name, pa.float64())]
        return pa.schema(fields, None if self._alone else given.metadata)

    def _batches(
        self, plan: ColumnPlan, weights: Array, old: Array | None, schema: Arrow, offset: int
    ) -> Iterator[Arrow]:
        """This rank's rows, whose numbers start at `offset`, each with its weight times `old`."""
        start, batches = 0, (batch for batch, _ in self._source.batches(self._passed, "Writing"))
        if not self._passed:
            ends = range(offset, offset + len(weights), _BLANK_ROWS)
            numbers = (np.arange(i, min(i + _BLANK_ROWS, ends.stop)) for i in ends)
            batches = (pa.record_batch({"row": block}) for block in numbers)
        for batch in batches:
            rows = slice(start, start := start + len(batch))
            if start > len(weights):
                break
            columns = [
                column
                if column.type == field.type
                else passing.cells(column, plan, field.name).cast(field.type)
                for column, field in zip(batch.columns, schema, strict=False)
            ]
            product = weights[rows] if old is None else weights[rows] * old[rows]
            yield pa.record_batch([*columns, product], schema=schema)
            release(weights, old)
        if start != len(weights):
            raise ValueError(
                f"There are {len(weights):,} weights, and another number of rows. If the weights "
                "are this input's, it changed while it was being read."
            )
