"""How a text file's lines are split into cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from stablefit._io.options import Options
from stablefit._io.text.values import is_number

if TYPE_CHECKING:
    from _csv import Reader

NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
RULE = re.compile(r"(?=.*(---|===|───))[-=─+|:;,\s]*")  # a line drawn across the table
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 200_000


@dataclass(frozen=True)
class Row:
    start: int  # in lines
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Splitter:
    delimiter: str
    quoting: bool
    padded: bool = False  # whether spaces after a delimiter are skipped
    # For a printed table, the positions at which its columns end. If (), or for a line that does
    # not fit them, a run of two or more spaces separates the cells.
    ends: tuple[int, ...] | None = None

    def reader(self, lines: Iterable[str], strict: bool = False) -> "Reader":
        if self.ends is not None:
            return csv.reader(map(self._with_tabs, lines), delimiter="\t", quotechar=None)
        if self.padded and self.delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar='"' if self.quoting else None,
            skipinitialspace=self.padded,
            strict=strict,
        )

    def _with_tabs(self, line: str) -> str:
        assert self.ends is not None
        line = line.rstrip("\r\n")
        cells = [line[start:end] for start, end in pairwise((0, *self.ends))]
        if cells and len(line) == self.ends[-1] and all(cell[0] == " " for cell in cells[1:]):
            line = "\t".join(map(str.strip, cells))
        return re.sub("  +", "\t", line.strip(" "))

    def sample(self, head: str, skip: int) -> list[Row]:
        """The first rows that hold anything."""
        reader, start, cells_left = self.reader(lines_of(head, skip)), skip, _SAMPLE_CELLS
        rows: list[Row] = []
        with suppress(csv.Error):  # a wrong delimiter can make a field too long
            for cells in reader:
                row = Row(start, skip + reader.line_num, [cell.strip() for cell in cells])
                start, cells_left = row.end, cells_left - len(cells)
                if row.filled and not RULE.fullmatch("".join(cells)):
                    rows.append(row)
                if len(rows) >= _SAMPLE_ROWS or cells_left < 0:
                    break
        return rows


def lines_of(text: str, skip: int) -> Iterator[str]:
    return islice(io.StringIO(text, newline=""), skip, None)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def choose_splitter(head: str, options: Options) -> Splitter:
    quoting, skip = options.quoting is not False, options.skip_rows or 0
    marks = [options.delimiter] if options.delimiter else list(NAMES)

    def fits(splitters: list[Splitter]) -> dict[Splitter, tuple[float, float]]:
        samples = {splitter: splitter.sample(head, skip) for splitter in splitters}
        return {key: _fit(rows) for key, rows in samples.items() if usual_width(rows) > 1}

    # Only a quote after the spaces makes padding matter, and Arrow is faster without.
    padded = {m: re.search(re.escape(m) + r' +"(?!")', head) is not None for m in marks}
    found = fits(
        [Splitter(mark, quoting, quoting and padded[mark]) for mark in marks if mark != " "]
    )
    best = max(found, key=found.__getitem__, default=Splitter(options.delimiter or ",", quoting))
    if " " in marks:
        spaced = [Splitter(" ", quoting), Splitter(" ", quoting, True)]
        spaced += [Splitter(" ", False, True, ends) for ends in ((), _aligned_ends(head, skip))]
        even, numbers = found.get(best, (0, -1))
        better = {
            key: fit for key, fit in fits(spaced).items() if fit[0] >= even and fit[1] > numbers
        }
        best = max(better, key=better.__getitem__, default=best)
    return best


def _fit(rows: list[Row]) -> tuple[float, float]:
    """How well a splitter does: the share of rows of one width, then of numbers among cells."""
    width, cells = usual_width(rows), [cell for row in rows[-20:] for cell in row.cells]
    even = sum(len(row.cells) == width for row in rows) / len(rows)
    return even, sum(map(is_number, cells)) / len(cells)


def _aligned_ends(head: str, skip: int) -> tuple[int, ...]:
    """Where columns that are set flush right end, which allows spaces in labels and names."""
    lines = [line.rstrip("\r\n") for line in islice(lines_of(head, skip), _SAMPLE_ROWS)]
    lines = [line for line in lines if line and len(line) == len(lines[len(lines) // 2])]
    ends = [{word.end() for word in re.finditer(r"\S+", line)} for line in lines]
    if len(lines) < 2:
        return ()
    common = set.intersection(*ends)
    if lines[0][0] == " " and all(line[0] != " " for line in lines[1:]):  # row names, flush left
        common.add(max(map(min, ends[1:])))
    return tuple(sorted(common))
