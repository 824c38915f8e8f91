"""How a text file is laid out, from its first lines: delimiter, title, header."""

import csv
import io
import re
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from stablefit._io.options import MAX_INPUT_COLUMNS, Options
from stablefit._io.values import MISSING, NUMBER

DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_NUMBER = re.compile("|".join(NUMBER.values()))
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    has_header: bool
    title_lines: int
    first_line: int  # the number of lines above the data


@dataclass(frozen=True)
class _Row:
    start: int  # in lines
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def sniff(head: str, path: str, options: Options) -> Dialect:
    marks = [options.delimiter] if options.delimiter else list(DELIMITERS)
    samples = {mark: _rows(head, mark, options) for mark in marks}
    usable = [mark for mark in marks if _width(samples[mark]) > 1]
    if len(usable) > 1 and " " in usable:
        usable.remove(" ")
    delimiter = max(usable, key=lambda mark: _fit(samples[mark]), default=options.delimiter or ",")
    rows = samples[delimiter]
    if not rows:
        raise ValueError(f"{path} has no rows.")
    width = _width(rows)
    if width > MAX_INPUT_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, and the limit is {MAX_INPUT_COLUMNS:,}.")
    body = [row for row in rows if len(row.cells) == width]
    numeric = [j for j in range(width) if _mostly_numbers([row.cells[j] for row in body[-60:]])]
    top = rows[0] if options.skip_rows is not None else _top_row(rows, body, numeric)
    below = [row for row in body if row.start > top.start]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(_padded(top.cells, width, below), below, numeric)
    skipped = [row for row in rows if row.start < top.start]
    if not has_header and any(sum(map(_is_number, row.cells)) > 1 for row in skipped):
        raise ValueError(
            f"{path}: line {skipped[0].start + 1} may be a title or a damaged row. Say how many "
            f"lines to skip with {options.name('skip_rows')}."
        )
    if has_header is None:
        raise ValueError(
            f"{path}: line {top.start + 1}, which starts {delimiter.join(top.cells[:4])!r}, may be "
            f"the column names or the first row. Say which with {options.either('header')}."
        )
    if options.quoting is None:
        _check_quotes(head, top.start, delimiter, path, options)
    names = [f"x{j}" for j in range(width)]
    if has_header:
        cells = _padded(top.cells, width, below)
        names = [name or f"Unnamed: {j}" for j, name in enumerate(cells)]
    return Dialect(delimiter, names, has_header, top.start, top.end if has_header else top.start)


def _rows(head: str, delimiter: str, options: Options) -> list[_Row]:
    skip = options.skip_rows or 0
    reader = csv.reader(
        islice(io.StringIO(head, newline=""), skip, None),
        delimiter=delimiter,
        quotechar=None if options.quoting is False else '"',
    )
    rows: list[_Row] = []
    start, cells_left = skip, 200_000
    with suppress(csv.Error):  # a wrong delimiter can make a field too long
        for cells in reader:
            row = _Row(start, skip + reader.line_num, [cell.strip() for cell in cells])
            start, cells_left = row.end, cells_left - len(cells)
            rows += [row] * (row.filled > 0)
            if len(rows) >= _SAMPLE_ROWS or cells_left < 0:
                break
    return rows


def _check_quotes(head: str, skip: int, delimiter: str, path: str, options: Options) -> None:
    lines = islice(io.StringIO(head, newline=""), skip, skip + 10_000)
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    try:
        deque(reader if '"' in head else (), maxlen=0)
    except csv.Error as error:
        if "expected after" in str(error):
            raise ValueError(
                f"{path}: on line {skip + reader.line_num:,}, text follows a closing quote. Say "
                f"whether quotes enclose fields with {options.either('quoting')}."
            ) from None


def _width(rows: list[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fit(rows: list[_Row]) -> tuple[float, float]:
    """How well a delimiter splits: the share of rows of one width, then of numbers among cells."""
    width, cells = _width(rows), [cell for row in rows[-20:] for cell in row.cells]
    even = sum(len(row.cells) == width for row in rows) / len(rows)
    return even, sum(map(_is_number, cells)) / len(cells)


def _is_number(cell: str) -> bool:
    return _NUMBER.match(cell) is not None


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _is_number(cell)


def _mostly_numbers(cells: list[str]) -> bool:
    numbers = sum(map(_is_number, cells))
    return numbers > 0 and numbers >= sum(map(_is_word, cells[1:]))


def _top_row(rows: list[_Row], body: list[_Row], numeric: list[int]) -> _Row:
    """The header if there is one, or else the first row of data."""
    width = len(body[0].cells)

    def is_data(row: _Row) -> bool:
        if not numeric:
            return row.filled >= max(other.filled for other in body[-60:])
        numbers = sum(_is_number(row.cells[j]) for j in numeric)
        return 2 * numbers >= len(numeric) and row.filled >= min(3, width)

    first = next((row for row in body if is_data(row)), body[0])
    above = [row for row in rows if row.start < first.start]
    # A header may lack the cell over row names or over a trailing delimiter, or have one more.
    wordy = [
        row
        for row in above
        if abs(len(row.cells) - width) <= 1
        and 2 * row.filled > width
        and any(_is_word(row.cells[j]) for j in numeric if j < len(row.cells))
    ]
    sparse = [row for row in above if len(row.cells) == width and not _is_word(row.cells[0])]
    return max(wordy, key=lambda row: row.filled) if wordy else (sparse or [first])[0]


def _padded(cells: list[str], width: int, below: list[_Row]) -> list[str]:
    if len(cells) == width - 1:
        return ["", *cells] if any(row.cells[-1] for row in below) else [*cells, ""]
    return cells[:width] if not any(cells[width:]) else cells


def _is_header(cells: list[str], below: list[_Row], numeric: list[int]) -> bool | None:
    """None if it could be either."""
    if len(cells) <= max(numeric, default=0):
        return None
    if not numeric:
        repeats = [any(row.cells[j : j + 1] == [c] for row in below) for j, c in enumerate(cells)]
        return 2 * sum(repeats) < len(cells)
    tops = [cells[j] for j in numeric if _is_number(cells[j])]
    whole = [int(top) for top in tops if top.isdecimal() and len(top) < 10]
    ordered = len(whole) == len(tops) > 1 and all(a < b for a, b in pairwise(whole))
    if any(_is_word(cells[j]) for j in numeric):
        return True if ordered or 2 * len(tops) <= len(numeric) else None
    if ordered and below:
        second = [below[0].cells[j] for j in numeric]
        if whole == list(range(len(whole))) and not all(map(str.isdecimal, second)):
            return True  # what pandas writes for columns that have no names
        if whole == list(range(whole[0], whole[0] + len(whole))) and len(whole) > 2:
            return None
        if whole[0] >= 1900 and whole[-1] <= 2100:
            return None
    return False
