"""Batches out, in the format that a file's extension names."""

import gzip
import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from stablefit._data.columns import decoded, holds_labels
from stablefit._io.batches import batch_rows
from stablefit._io.text import values
from stablefit._utils import urls
from stablefit._utils.messages import option, warn
from stablefit._utils.types import Arrow
from stablefit._utils.warning_classes import OutputWarning

Writer = Callable[[BinaryIO, Arrow, Iterable[Arrow]], None]  # takes a file, a schema and batches
_FORMULA = r"^(?:[\t\r]|\s*[-=+@])"
_HARMLESS = "|".join([*values.NUMBER.values(), r"(?i)^(?:\s*|-+|-nan)$"])


def writer_for(path: str, escape: bool, quote_empty: bool = False) -> Writer:
    """With `quote_empty`, text tells an empty string from a missing value by writing it as ""."""
    name, label = urls.file_name(path).lower(), urls.shown(path)
    if name.endswith((".parquet", ".pq")):
        return write_parquet
    if name.endswith(".npy"):
        return write_npy
    if not name.removesuffix(".gz").endswith((".csv", ".tsv")):
        raise ValueError(
            f"The output must end in .csv, .tsv, .csv.gz, .tsv.gz, .parquet or .npy; got {label}."
        )

    def write_text(file: BinaryIO, schema: Arrow, batches: Iterable[Arrow]) -> None:
        delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
        header = pa.record_batch([[column] for column in schema.names], names=schema.names)
        rows = _guarded(chain([header], batches), escape, label)
        lines = (_lines(batch, delimiter, quote_empty) for batch in rows)
        if not name.endswith(".gz"):
            return file.writelines(lines)
        with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
            packed.writelines(lines)

    return write_text


def check_writable(writer: Writer, schema: Arrow) -> None:
    for field in schema if writer is write_parquet else ():
        try:
            parquet.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
        except pa.ArrowException as error:
            raise ValueError(
                f"Column {field.name!r} cannot go in Parquet: {error} Or write the weights only."
            ) from None
    for field in schema if writer not in (write_parquet, write_npy) else ():
        if pa.types.is_nested(field.type) or str(field.type).startswith(
            ("binary", "large_binary", "fixed_size_binary", "extension")
        ):
            raise ValueError(
                f"Column {field.name!r} has type {str(field.type)[:60]}, which text cannot hold. "
                "Write Parquet, or the weights only."
            )


def _guarded(batches: Iterable[Arrow], escape: bool, path: str) -> Iterator[Arrow]:
    """Escape the text that a spreadsheet would run, or else warn of the first."""
    looking = True
    for batch in batches:
        for j, field in enumerate(batch.schema):
            if not (looking and holds_labels(field.type)):
                continue
            text = decoded(batch[j]).cast(pa.string())
            if values.plain_numbers(text, pa.float64()) is not None:
                continue
            harmless = pc.match_substring_regex(pc.utf8_trim(text, " "), _HARMLESS)
            runs = pc.and_not(pc.match_substring_regex(text, _FORMULA), harmless)
            if escape:
                marked = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
                batch = batch.set_column(j, field.name, marked)
            elif (row := pc.index(runs, True).as_py()) >= 0:
                looking = False
                warn(
                    f"Column {field.name!r} of {path} has {text[row].as_py()[:40]!r}, which a "
                    f"spreadsheet would run as a formula. To keep such cells as text, use "
                    f"{option('escape_formulas', True)}.",
                    OutputWarning,
                )
        yield batch


def _lines(batch: Arrow, delimiter: str, quote_empty: bool) -> Arrow:
    """Arrow's own writer quotes every string, which would change how numbers read as text look."""
    cells = []
    for column in batch.columns:
        text = column.cast(pa.string())
        data = (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if any(mark in data for mark in f'"\r\n{delimiter}'.encode()):
            quoted = pc.binary_join_element_wise(
                '"', pc.replace_substring(text, '"', '""'), '"', ""
            )
            text = pc.if_else(pc.match_substring_regex(text, f'["\r\n{delimiter}]'), quoted, text)
        if quote_empty and holds_labels(column.type):
            text = pc.if_else(pc.equal(text, ""), '""', text)
        cells.append(text.fill_null(""))
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, delimiter), "", "\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def write_parquet(file: BinaryIO, schema: Arrow, batches: Iterable[Arrow]) -> None:
    """Each row group is written while the next one is read."""
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with (
        parquet.ParquetWriter(file, schema, use_dictionary=repeating) as out,
        ThreadPoolExecutor(1) as writer,
    ):
        pending = None
        for group in _row_groups(schema, batches):
            if pending:
                pending.result()
            pending = writer.submit(out.write_table, group)
        if pending:
            pending.result()


def _row_groups(schema: Arrow, batches: Iterable[Arrow]) -> Iterator[Arrow]:
    """Small batches are joined, so that row groups are of a useful size."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= batch_rows(len(schema)):
            yield pa.Table.from_batches(waiting, schema)
            waiting, rows = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting, schema)


def write_npy(file: BinaryIO, schema: Arrow, batches: Iterable[Arrow]) -> None:
    """The last column alone, as a vector. The header has one size whatever the length."""

    def header(length: int) -> bytes:
        buffer = io.BytesIO()
        fields = {"descr": "<f8", "fortran_order": False, "shape": (length,)}
        np.lib.format.write_array_header_1_0(buffer, fields)
        return buffer.getvalue()

    length = 0
    file.write(header(0))
    for batch in batches:
        file.write(batch.columns[-1].to_numpy().astype("<f8", copy=False).data)
        length += len(batch)
    file.seek(0)
    file.write(header(length))
