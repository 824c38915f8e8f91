"""A delimited text file, parsed once into batches of strings."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stablefit._io.batches import BatchFile
from stablefit._io.dialect import DELIMITERS, sniff
from stablefit._io.options import Options

_HEAD_BYTES = 1 << 21
_BLOCK_BYTES = 1 << 22
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_TOTAL = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|totaal|totale|mean|average|all)\W*"
)


class TextPart:
    first_row = 0

    def __init__(self, path: Path, gzip: bool, options: Options, store: BatchFile) -> None:
        self.label, self._gzip, self._options, self._store = str(path), gzip, options, store
        self._keys: list[tuple[tuple[int, int], int]] | None = None  # each with its rows to keep
        with self._open() as stream:
            head = stream.read(_HEAD_BYTES)
        self._encoding = codecs.lookup(options.encoding or _encoding(head)).name
        text = head.decode(self._encoding, "replace").removeprefix("\ufeff")
        if "\0" in text:
            raise ValueError(
                f"{path} is not CSV, TSV, Parquet or .npy. If it is text, give its "
                f"{options.name('encoding')}."
            )
        if len(head) == _HEAD_BYTES:
            text = text[: max(text.rfind("\n"), text.rfind("\r"), 0)] or text
        self.dialect = sniff(text, self.label, options)
        self.schemas = [pa.schema([(name, pa.string()) for name in self.dialect.names])]

    @property
    def note(self) -> str:
        layout = self.dialect
        notes = [self._encoding, DELIMITERS.get(layout.delimiter, repr(layout.delimiter))]
        notes += ["a header" if layout.has_header else "no header"]
        notes += [f"{layout.title_lines} line(s) above it skipped"] * (layout.title_lines > 0)
        return f"text ({', '.join(notes)})"

    def batches(self, columns: list[str]) -> Iterator[Any]:
        if self._keys is None:
            self._keys = self._parse_in_some_encoding()
        return (self._store.get(key)[:rows].select(columns) for key, rows in self._keys)

    def _open(self) -> Any:
        return pa.input_stream(self.label, compression="gzip" if self._gzip else None)

    def _parse_in_some_encoding(self) -> list[tuple[tuple[int, int], int]]:
        try:
            return self._parse()
        except (pa.ArrowInvalid, UnicodeError) as error:
            if not (isinstance(error, UnicodeError) or "UTF8" in str(error)):
                raise
        if self._options.encoding is None and self._encoding == "utf-8":
            self._encoding = "cp1252"  # the first letter outside ASCII came late
            return self._parse_in_some_encoding()
        raise ValueError(
            f"{self.label} is not valid {self._encoding}. Set {self._options.name('encoding')}."
        )

    def _parse(self) -> list[tuple[tuple[int, int], int]]:
        layout, keys, last, ragged = self.dialect, [], None, []

        def on_ragged(row: Any) -> str:
            if row.text.strip(f" \t{layout.delimiter}`\x1a"):
                ragged.append(row)
            return "error" if ragged else "skip"

        reading = csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=layout.first_line,
            column_names=layout.names,
            encoding="utf8" if self._encoding == "utf-8" else self._encoding,
        )
        parsing = csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char=self._options.quoting is not False and '"',
            newlines_in_values=True,
            invalid_row_handler=on_ragged,
        )
        converting = csv.ConvertOptions(column_types=self.schemas[0])
        try:
            with self._open() as stream:
                for batch in csv.open_csv(stream, reading, parsing, converting):
                    if len(batch := _without_blank_rows(batch)):
                        keys.append((self._store.put(batch), len(batch)))
                        last = batch
                        self._check_quotes(batch)
        except pa.ArrowInvalid as error:
            if ragged:
                raise ValueError(self._describe_ragged(ragged[0])) from None
            if "straddl" in str(error):
                raise ValueError(
                    f"{self.label} has a quote that is never closed, or a row of over 4 MB."
                ) from None
            if not re.search("Empty CSV|Could not skip", str(error)):
                raise
        if last is not None and self._options.skip_footer is None:
            self._check_last_row(last)
        return _without_footer(keys, self._options.skip_footer or 0)

    def _describe_ragged(self, row: Any) -> str:
        name = self._options.name
        return (
            f"{self.label}: the row near line {row.number:,} has {row.actual_columns} fields, and "
            f"the table has {row.expected_columns}: {row.text[:80]!r}. Mend or delete that line. "
            f"If the file is not split by {self.dialect.delimiter!r}, give its {name('delimiter')}."
            f" See also {name('skip_rows')}, and {self._options.either('quoting')}."
        )

    def _check_quotes(self, batch: Any) -> None:
        """A stray quote makes one field of whole rows, so it has their line ends and delimiters."""
        for column in batch.columns if self._options.quoting is None else ():
            if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
                continue
            ends = pc.count_substring(pc.utf8_rtrim(column, "\r\n"), "\n").to_numpy()
            marks = pc.count_substring(column, self.dialect.delimiter).to_numpy()
            for row in np.flatnonzero((ends > 0) & (marks >= ends * (batch.num_columns - 1)))[:1]:
                raise ValueError(
                    f"{self.label}: the field {column[row].as_py()[:40]!r} seems to hold "
                    f"{ends[row]:,} more rows, so a quote may be open. Say whether quotes enclose "
                    f"fields with {self._options.either('quoting')}."
                )

    def _check_last_row(self, batch: Any) -> None:
        cells = [column[-1].as_py() for column in batch.columns]
        column, cell = next((c, v) for c, v in zip(batch.columns, cells, strict=True) if v.strip())
        if _TOTAL.fullmatch(cell.strip()) and pc.sum(pc.equal(column, cell)).as_py() == 1:
            raise ValueError(
                f"{self.label}: the last row starts {cell!r}, and may be totals. Set "
                f"{self._options.name('skip_footer')} to 1 to leave it out, or to 0 to keep it."
            )


def _encoding(head: bytes) -> str:
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    if 0 in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def _without_blank_rows(batch: Any) -> Any:
    blank = None
    for column in batch.columns:
        empty = pc.or_(pc.equal(column, ""), pc.utf8_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))


def _without_footer(keys: list[tuple[Any, int]], count: int) -> list[tuple[Any, int]]:
    while count > 0 and keys:
        key, rows = keys.pop()
        keys += [(key, rows - count)] * (rows > count)
        count -= rows
    return keys
