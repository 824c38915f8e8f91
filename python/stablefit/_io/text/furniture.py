"""Lines around a table that are no rows of it: units, repeated headers, notes and totals."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from stablefit._data.disk import walk
from stablefit._io.parts import Part
from stablefit._io.text.split import RULE, Row
from stablefit._io.text.values import is_number, is_word
from stablefit._utils.messages import option, warn
from stablefit._utils.types import Array, Arrow

TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|totaal|totale|mean|average|all)\W*")
_PROSE = re.compile(r"(?i)^((source|note|quelle|generated|exported)s?\b|[*#©(\[])|: | .* .*\.$")
_MOST_UNITS_ROWS = 3


def units_rows(rows: list[Row], numeric: list[int], path: str, na_values: Collection[str]) -> int:
    """How many of the first rows have only words over the numbers, and nothing seen again."""
    for count, row in enumerate(rows[: _MOST_UNITS_ROWS + 1]):
        cells = [row.cells[j] for j in numeric if j < len(row.cells)]
        words = {j: c for j, c in enumerate(row.cells) if is_word(c) and c not in na_values}
        again = any(
            other.cells[j : j + 1] == [words[j]] for other in rows[count + 1 :] for j in words
        )
        if again or any(map(is_number, cells)) or not words.keys() & set(numeric):
            return count
        if len(words.keys() & set(numeric)) == 1 and len(words) > 1:
            warn(
                f"{path}: line {row.start + 1}, {row.cells[:4]}, is skipped as a row of units. If "
                f"it is data with a gap, add the gap's spelling to {option('na_values')}."
            )
    return 0


def is_note(first_cell: str, over_numbers: bool) -> bool:
    """Whether a row at the end that starts so, and lacks the other cells, is a footnote."""
    cell = first_cell.strip()
    prose = over_numbers or _PROSE.search(cell) or RULE.fullmatch(cell)
    return is_word(cell) and bool(prose) and not TOTAL.fullmatch(cell)


def without_rows(batch: Arrow, cells: Sequence[str]) -> Arrow:
    """The batch less the rows that hold just these cells."""
    same = None
    for column, cell in zip(batch.columns, cells, strict=True):
        equal = pc.equal(pc.utf8_trim(column, " \t\u00a0\ufeff\r\n"), cell)
        same = equal if same is None else pc.and_(same, equal)
        if not pc.any(same).as_py():
            return batch
    return batch.filter(pc.invert(same))


def check_no_totals(rows: Array, parts: Sequence[Part]) -> None:
    """Refuse a last row that is the sum of the rows above it."""
    if len(rows) < 5:
        return
    last, above = rows[-1], rows[:-1]
    suspect = np.abs(last) > np.abs(above[-1000:]).max(axis=0)
    if suspect.sum() >= 2:
        sums = sum(block.sum(axis=0) for (block,) in walk(above, step=(1 << 21) // len(last)))
        matching = np.count_nonzero(suspect & np.isclose(sums, last, rtol=1e-3))
        if matching >= max(2, suspect.sum() / 2):
            problem = f"The last row of {parts[-1].label} is the sum of the others"
            raise totals_error(problem, getattr(parts[-1], "n_notes", 0))


def totals_error(problem: str, n_notes: int) -> ValueError:
    return ValueError(
        f"{problem}. Set {option('skip_footer')} to {n_notes + 1} to leave it out, or to "
        f"{n_notes} to keep it."
    )
