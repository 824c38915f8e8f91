"""How a text file is laid out, from its first lines: title, header, and what lies under it."""

import csv
import re
from collections import deque
from dataclasses import dataclass
from itertools import islice, pairwise

from stablefit._data.columns import unnamed
from stablefit._io.options import MAX_INPUT_COLUMNS, Options
from stablefit._io.text.non_data import units_rows, warn_of_header_rows
from stablefit._io.text.split import Row, Splitter, choose_splitter, lines_of, usual_width
from stablefit._io.text.values import is_number, is_word
from stablefit._utils.messages import either, option


@dataclass(frozen=True)
class Dialect:
    splitter: Splitter
    names: list[str]
    numeric: list[int]  # the columns that seem to hold numbers
    has_header: bool
    title_lines: int
    units_lines: int  # between the header and the data
    first_line: int  # the number of lines above the data
    has_rows: bool = True


def sniff(head: str, path: str, options: Options) -> Dialect:
    splitter = choose_splitter(head, options)
    if not (rows := splitter.sample(head, options.skip_rows or 0)):
        raise ValueError(f"{path} has no rows.")
    width = usual_width(rows)
    if width > MAX_INPUT_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, and the limit is {MAX_INPUT_COLUMNS:,}.")
    body = [row for row in rows if len(row.cells) == width]
    numeric = [j for j in range(width) if _mostly_numbers([row.cells[j] for row in body[-60:]])]
    if options.skip_rows is not None:
        top = rows[0]
    elif (options.header_rows or 1) > 1:  # a later row of the header may look more like names
        top = next((row for row in body if row.filled > 1), body[0])
    else:
        top = _top_row(rows, body, numeric)
    below = [row for row in body if row.start > top.start]
    cells, has_header = _padded(top.cells, width, below), options.header
    if options.header_rows is not None:
        has_header = True
    if has_header is None:
        has_header = _is_header(cells, below, numeric)
    skipped = [row for row in rows if row.start < top.start]
    if not has_header and any(sum(map(is_number, row.cells)) > 1 for row in skipped):
        raise ValueError(
            f"{path}: line {skipped[0].start + 1} may be a title or a damaged row. Say how many "
            f"lines to skip with {option('skip_rows')}."
        )
    if has_header is None:
        raise ValueError(
            f"{path}: line {top.start + 1}, which starts {splitter.delimiter.join(top.cells[:4])!r}"
            f", may be the column names or the first row. Say which with {either('header')}."
        )
    if options.quoting is None and '"' in head:
        _check_quotes(head, top.start, splitter, path)
    if not has_header:
        return Dialect(splitter, unnamed(width), numeric, False, top.start, 0, top.start)
    if cells[1:] == top.cells and not _are_row_names([row.cells[0] for row in below]):
        raise ValueError(
            f"{path} has {width - 1} names on line {top.start + 1}, and {width} fields in its rows."
            f" Add the name that is lacking, or put quotes around fields that hold "
            f"{splitter.delimiter!r}."
        )
    under = [row for row in rows if row.start > top.start]
    if options.header_rows is None:
        data = under[units_rows(under, numeric, path, options.na_values) :]
        warn_of_header_rows(data, len(under) - len(data), numeric, path)
    else:
        data = under[options.header_rows - 1 :]
    first = data[0].start if data else (under or [top])[-1].end
    names = [name or f"Unnamed: {j}" for j, name in enumerate(cells)]
    return Dialect(splitter, names, numeric, True, top.start, first - top.end, first, bool(data))


def _check_quotes(head: str, skip: int, splitter: Splitter, path: str) -> None:
    closed = re.sub(rf'" +(?={re.escape(splitter.delimiter)}|[\r\n])', '"', head)
    reader = splitter.reader(islice(lines_of(closed, skip), 10_000), strict=True)
    try:
        deque(reader, maxlen=0)
    except csv.Error as error:
        if "expected after" in str(error) and '\\"' in head:
            raise ValueError(
                f"{path}: line {skip + reader.line_num:,} seems to have a backslash before a "
                "quote, as Spark writes it. Write quotes doubled, with Spark's escape='\"', or say "
                f"whether quotes enclose fields with {either('quoting')}."
            ) from None
        if "expected after" in str(error):
            raise ValueError(
                f"{path}: on line {skip + reader.line_num:,}, text follows a closing quote. Say "
                f"whether quotes enclose fields with {either('quoting')}."
            ) from None


def _mostly_numbers(cells: list[str]) -> bool:
    numbers = sum(map(is_number, cells))
    return numbers > 0 and numbers >= sum(map(is_word, cells[1:]))


def _top_row(rows: list[Row], body: list[Row], numeric: list[int]) -> Row:
    """The header if there is one, or else the first row of data."""
    width = len(body[0].cells)

    def is_data(row: Row) -> bool:
        if not numeric:
            return row.filled >= max(other.filled for other in body[-60:])
        numbers = sum(is_number(row.cells[j]) for j in numeric)
        return 2 * numbers >= len(numeric) and row.filled >= min(3, width)

    first = next((row for row in body if is_data(row)), body[0])
    above = [row for row in rows if row.start < first.start]
    # A header may lack the cell over row names or over a trailing delimiter, or have one more.
    wordy = [
        row
        for row in above
        if abs(len(row.cells) - width) <= 1
        and 2 * row.filled > width
        and any(is_word(row.cells[j]) for j in numeric if j < len(row.cells))
    ]
    if wordy:  # the fullest, and of those the first after the last blank line
        return max(wordy, key=lambda row: (row.filled, _blank_lines_above(row, above)))
    sparse = [row for row in above if len(row.cells) == width and not is_word(row.cells[0])]
    return (sparse or [first])[0]


def _blank_lines_above(row: Row, rows: list[Row]) -> int:
    return row.start - sum(other.end - other.start for other in rows if other.start < row.start)


def _padded(cells: list[str], width: int, below: list[Row]) -> list[str]:
    if len(cells) == width - 1:
        return ["", *cells] if any(row.cells[-1] for row in below) else [*cells, ""]
    if len(cells) == width + 1 and cells[0] == "#":
        return cells[1:]
    return cells[:width] if not any(cells[width:]) else cells


def _are_row_names(cells: list[str]) -> bool:
    """Otherwise a delimiter inside a field has pushed the values along."""
    return len(set(cells)) == len(cells) and not any(is_number(c) and "." in c for c in cells)


def _is_header(cells: list[str], below: list[Row], numeric: list[int]) -> bool | None:
    """None if it could be either."""
    if len(cells) <= max(numeric, default=0):
        return None
    if not numeric:
        repeats = [any(row.cells[j : j + 1] == [c] for row in below) for j, c in enumerate(cells)]
        return 2 * sum(repeats) < len(cells)
    tops = [cells[j] for j in numeric if is_number(cells[j])]
    whole = [int(top) for top in tops if top.isdecimal() and len(top) < 10]
    ordered = len(whole) == len(tops) > 1 and all(a < b for a, b in pairwise(whole))
    if any(is_word(cells[j]) for j in numeric):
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
