"""A delimited text file, parsed once into batches of strings."""

import codecs
import csv
import io
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from stablefit._data.disk import explaining_scratch
from stablefit._io.batches import BatchFile
from stablefit._io.file import File
from stablefit._io.fragments import Fragment
from stablefit._io.options import Options
from stablefit._io.text import non_data
from stablefit._io.text.dialect import sniff
from stablefit._io.text.split import NAMES, RULE
from stablefit._utils.extras import require
from stablefit._utils.messages import counted, either, option, warn
from stablefit._utils.types import Arrow
from stablefit._utils.warning_classes import InputWarning

_HEAD_BYTES = 1 << 21
_BLOCK_BYTES = 1 << 22
_ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"),
    *("utf-32-be", "cp1252", "ascii"),
]
_MOST_FOOTER_LINES = 30


class TextFragment(Fragment):
    """The layout is found from the start of the file. The rows are parsed when first asked for.

    `legacy` is the encoding to take, if it is known, for a file that is not Unicode.
    """

    def __init__(self, file: File, options: Options, store: BatchFile, legacy: str = "") -> None:
        super().__init__(file.label, "text")
        self._open, self._options, self._store = file.unpacked, options, store
        self._keys: list[tuple[tuple[int, int], int]] | None = None  # each with its rows to keep
        self._n_below = self._n_inside = 0  # lines skipped under the table, and inside it
        with self._open() as stream:
            head = stream.read(_HEAD_BYTES)
        self._encoding = codecs.lookup(options.encoding or self._detect_encoding(head, legacy)).name
        text = head.decode(self._encoding, "replace").removeprefix("\ufeff")
        if "\0" in text:
            raise ValueError(
                f"{self.label} is not CSV, TSV, Parquet, Arrow or .npy. If it is text, give its "
                f"{option('encoding')}."
            )
        if len(head) == _HEAD_BYTES:
            text = text[: max(text.rfind("\n"), text.rfind("\r"), 0)] or text
        self._dialect = sniff(text, self.label, options)
        self._is_only_a_header = len(head) < _HEAD_BYTES and not self._dialect.has_rows
        self.delimiter: str = self._dialect.splitter.delimiter
        self.named = self._dialect.has_header
        self.schemas = [pa.schema([(name, pa.string()) for name in self._dialect.names])]

    @property
    def n_footer_lines(self) -> int:
        return self._n_below

    @property
    def description(self) -> str:
        notes = [
            self._encoding.removesuffix("-sig"),
            NAMES.get(self.delimiter, repr(self.delimiter)),
        ]
        notes.append("a header" if self.named else "no header")
        skipped = {
            "above it": self._dialect.title_lines,
            "under it": self._dialect.units_lines,
            "among the rows": self._n_inside,
            "at the end": self.n_footer_lines,
        }
        notes += [
            f"{counted(count, 'line')} {where} skipped" for where, count in skipped.items() if count
        ]
        return f"text ({', '.join(notes)})"

    def batches(self, columns: list[str]) -> Iterator[Arrow]:
        if self._keys is None:
            self._keys = self._parse()
        return (self._store.get(key)[:rows].select(columns) for key, rows in self._keys)

    def _detect_encoding(self, head: bytes, legacy: str) -> str:
        require("chardet", "io", f"Reading text with no {option('encoding')}")
        import chardet

        with self._open() as stream:  # a block of plain ASCII says nothing
            blocks = iter(partial(stream.read, _HEAD_BYTES), b"")
            sample = next((block + stream.read(4) for block in blocks if not block.isascii()), head)
        found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
        if legacy and not (found["encoding"] or "").lower().startswith("utf"):
            return legacy
        encoding = (found["encoding"] or "ascii").replace("ascii", "utf-8")
        word = re.search(r"\w{0,20}[^\0-\x7f]+\w{0,20}", sample.decode(encoding, "replace"))
        if word and not encoding.lower().startswith("utf"):
            warn(
                f"{self.label} is not Unicode, so it is read as {encoding}, which gives "
                f"{word[0][:40]!r}. If that is wrong, name the file's {option('encoding')}.",
                InputWarning,
            )
        return encoding

    @contextmanager
    def _rows_for_arrow(self) -> Iterator[tuple[Arrow, int, str]]:
        """The text, the lines to skip and its encoding. Arrow cannot skip padding itself."""
        splitter, skip = self._dialect.splitter, self._dialect.first_line
        with self._open() as stream:
            if not splitter.padded:
                yield stream, skip, "utf8" if self._encoding[:5] == "utf-8" else self._encoding
                return
            encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
            rows = splitter.reader(
                islice(io.TextIOWrapper(stream, encoding, newline=""), skip, None)
            )
            with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as plain:
                with explaining_scratch():
                    csv.writer(plain, delimiter=self.delimiter).writerows(rows)
                    plain.seek(0)
                yield plain.buffer, 0, "utf8"

    def _parse(self) -> list[tuple[tuple[int, int], int]]:
        layout, keys = self._dialect, []
        ragged: list[tuple[Arrow, int]] = []  # each with the number of whole rows above it
        n_whole = n_short = n_to_last = self._n_inside = 0  # n_to_last: up to the last of data

        def on_ragged(row: Arrow) -> str:
            nonlocal n_short
            n_short += 1
            if RULE.fullmatch(row.text) or row.text.startswith("# "):
                self._n_inside += 1
            elif row.text.strip(f" \t{self.delimiter}`\x1a"):
                ragged.append((row, row.number - skip - n_short))
            most_ragged = _MOST_FOOTER_LINES + (self._options.skip_footer or 0)
            return "error" if len(ragged) > most_ragged else "skip"

        quote = '"' if layout.splitter.quoting or layout.splitter.padded else False
        parsing = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char=quote,
            newlines_in_values=True,
            invalid_row_handler=on_ragged,
        )
        converting = arrow_csv.ConvertOptions(column_types=self.schemas[0])
        try:
            with self._rows_for_arrow() as (stream, skip, encoding):
                reading = arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=_BLOCK_BYTES,
                    skip_rows=skip,
                    column_names=layout.names,
                    encoding=encoding,
                )
                for whole in arrow_csv.open_csv(stream, reading, parsing, converting):
                    batch = self._without_blanks_and_headers(whole)
                    if len(batch):
                        keys.append((self._store.put(batch), len(batch)))
                        self._check_quotes(batch)
                        n_to_last = n_whole + len(whole) - _count_last(whole, _is_blank)
                    n_whole += len(whole)
        except (pa.ArrowInvalid, UnicodeError, csv.Error) as error:
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise ValueError(
                    f"{self.label} is not valid {self._encoding}. Set {option('encoding')}."
                ) from None
            if ragged:
                raise self._ragged_error(ragged[0][0], skip) from None
            if re.search("straddl|field larger", str(error)):
                raise ValueError(
                    f"{self.label} has a quote that is never closed, or a row of over 4 MB."
                ) from None
            if not self._is_only_a_header:  # which Arrow takes for a fault
                raise
        return self._without_footer(keys, ragged, n_to_last, skip)

    def _without_blanks_and_headers(self, batch: Arrow) -> Arrow:
        """The batch without its blank rows and its repeats of the header."""
        batch = non_data.without_rows(batch, [""] * batch.num_columns)
        rows = non_data.without_rows(batch, self._dialect.names) if self.named else batch
        self._n_inside += len(batch) - len(rows)
        return rows

    def _without_footer(
        self, keys: list[tuple[Arrow, int]], ragged: list[tuple[Arrow, int]], end: int, skip: int
    ) -> list[tuple[Arrow, int]]:
        given, over_numbers = self._options.skip_footer, 0 in self._dialect.numeric

        def is_note(cells: list[str]) -> bool:
            alone = len(cells) > 1 and _is_blank(cells[1:])
            return alone and non_data.is_note(cells[0], over_numbers)

        if given is not None:
            count = max(given - len(ragged), 0)
        else:
            count = 0
            for key, rows in reversed(keys):  # the notes may begin in an earlier batch
                n_notes = _count_last(self._store.get(key), is_note)
                count += n_notes
                if n_notes < rows:
                    break
        for row, n_above in ragged:
            note = non_data.is_note(row.text.split(self.delimiter)[0].strip('"'), over_numbers)
            if n_above < end - count or not (note or len(ragged) <= (given or 0)):
                raise self._ragged_error(row, skip)
        self._n_below = count + len(ragged)
        while count > 0 and keys:
            key, rows = keys.pop()
            if rows > count:
                keys.append((key, rows - count))
            count -= rows
        if keys and given is None:
            self._check_last_row(self._store.get(keys[-1][0])[: keys[-1][1]])
        return keys

    def _ragged_error(self, row: Arrow, skip: int) -> ValueError:
        return ValueError(
            f"{self.label}: the row near line {row.number - skip + self._dialect.first_line:,} has "
            f"{row.actual_columns} fields, and the table has {row.expected_columns}: "
            f"{row.text[:80]!r}. Correct or delete that line. If the file is not split by "
            f"{self.delimiter!r}, give its {option('delimiter')}. See also {option('skip_rows')}, "
            f"{option('skip_footer')}, and {either('quoting')}."
        )

    def _check_quotes(self, batch: Arrow) -> None:
        """A stray quote makes one field of whole rows, so it has their line ends and delimiters."""
        for column in batch.columns if self._options.quoting is None else ():
            if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
                continue
            ends = pc.count_substring(pc.utf8_rtrim(column, "\r\n"), "\n").to_numpy()
            marks = pc.count_substring(column, self.delimiter).to_numpy()
            for row in np.flatnonzero((ends > 0) & (marks >= ends * (batch.num_columns - 1)))[:1]:
                raise ValueError(
                    f"{self.label}: the field {column[row].as_py()[:40]!r} seems to hold "
                    f"{ends[row]:,} more rows, so a quote may be open. Say whether quotes enclose "
                    f"fields with {either('quoting')}."
                )

    def _check_last_row(self, batch: Arrow) -> None:
        cells = [column[-1].as_py() for column in batch.columns]
        column, cell = next((c, v) for c, v in zip(batch.columns, cells, strict=True) if v.strip())
        if non_data.TOTAL.fullmatch(cell.strip()) and pc.sum(pc.equal(column, cell)).as_py() == 1:
            problem = f"{self.label}: the last row starts {cell!r}, and may be totals"
            raise non_data.totals_error(problem, self.n_footer_lines)


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _count_last(batch: Arrow, test: Callable[[list[str]], bool]) -> int:
    """How many of the last rows pass the test."""
    rows = ([column[i].as_py() for column in batch.columns] for i in reversed(range(len(batch))))
    return next((count for count, cells in enumerate(rows) if not test(cells)), len(batch))
