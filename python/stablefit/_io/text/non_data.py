"""Lines of a text file that are not data: units, repeated headers, footnotes and totals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow.compute as pc

from stablefit._data.disk import row_blocks
from stablefit._io.fragments import Fragment
from stablefit._io.text.split import RULE, Row
from stablefit._io.text.values import is_number, is_word
from stablefit._utils.messages import counted, option, warn
from stablefit._utils.types import Array, Arrow
from stablefit._utils.warning_classes import InputWarning

TOTAL = re.compile(r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|totaal|totale|mean|average|all)\W*")
_PROSE = re.compile(r"(?i)^((source|note|quelle|generated|exported)s?\b|[*#©(\[])|: | .* .*\.$")
_MOST_UNITS_ROWS = 3
_UNLIKELY = 0.02


def units_rows(rows: list[Row], numeric: list[int], path: str, na_values: Collection[str]) -> int:
    """How many rows under the header give units.

    Such a row has words and no numbers in the `numeric` columns, and none of its words comes again.
    """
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
                f"it is data with a missing value, add that value's spelling to "
                f"{option('na_values')}.",
                InputWarning,
            )
    return 0


def warn_of_header_rows(rows: list[Row], n_skipped: int, numeric: list[int], path: str) -> None:
    """Say so if the first rows of data may belong to the header, as a survey's questions do.

    They are read as data all the same. `n_skipped` rows of units lie above them.
    """
    count = 0
    while count < _MOST_UNITS_ROWS and _is_unlike_the_rest(rows[count:], numeric):
        count += 1
    if count:
        warn(
            f"{path}: {counted(count, 'row')} from line {rows[0].start + 1}, which starts "
            f"{[cell[:30] for cell in rows[0].cells[:3]]}, are read as data, but are unlike the "
            f"rows below. If they belong to the header, set {option('header_rows')} to "
            f"{1 + n_skipped + count}. If they are data, set it to {1 + n_skipped}.",
            InputWarning,
        )


def _is_unlike_the_rest(rows: list[Row], numeric: list[int]) -> bool:
    """Whether the first row has no numbers, and a label of its own wherever labels repeat."""
    if len(rows) < 2:
        return False
    first, later = rows[0].cells, [row.cells for row in rows[1:]]
    if any(is_number(first[j]) for j in numeric if j < len(first)):
        return False
    chance = 1.0  # that a row of data has all these new labels
    for j in (j for j, cell in enumerate(first) if is_word(cell)):
        counts = Counter(cells[j] for cells in later if j < len(cells))
        if first[j] in counts:
            return False
        # Good and Turing's estimate of the chance that one more value is a new one.
        novelty = (1 + list(counts.values()).count(1)) / (1 + counts.total())
        chance *= novelty if novelty < 0.5 else 1
    return chance < _UNLIKELY


def is_note(first_cell: str, over_numbers: bool) -> bool:
    """Whether a last row that has only this cell is a footnote.

    `over_numbers` says that the first column is numeric, so that any word there is out of place.
    """
    cell = first_cell.strip()
    prose = over_numbers or _PROSE.search(cell) or RULE.fullmatch(cell)
    return is_word(cell) and bool(prose) and not TOTAL.fullmatch(cell)


def without_rows(batch: Arrow, cells: Sequence[str]) -> Arrow:
    """The batch without the rows that equal `cells`."""
    same = None
    for column, cell in zip(batch.columns, cells, strict=True):
        equal = pc.equal(pc.utf8_trim(column, " \t\u00a0\ufeff\r\n"), cell)
        same = equal if same is None else pc.and_(same, equal)
        if not pc.any(same).as_py():
            return batch
    return batch.filter(pc.invert(same))


def check_no_totals(rows: Array, fragments: Sequence[Fragment]) -> None:
    """Refuse a last row that is the sum of the rows above it."""
    if len(rows) < 5:
        return
    last, above = rows[-1], rows[:-1]
    suspect = np.abs(last) > np.abs(above[-1000:]).max(axis=0)
    if suspect.sum() >= 2:
        sums = sum(block.sum(axis=0) for (block,) in row_blocks(above, step=(1 << 21) // len(last)))
        matching = np.count_nonzero(suspect & np.isclose(sums, last, rtol=1e-3))
        if matching >= max(2, suspect.sum() / 2):
            problem = f"The last row of {fragments[-1].label} is the sum of the others"
            raise totals_error(problem, fragments[-1].n_footer_lines)


def totals_error(problem: str, n_footer_lines: int) -> ValueError:
    return ValueError(
        f"{problem}. Set {option('skip_footer')} to {n_footer_lines + 1} to leave it out, or to "
        f"{n_footer_lines} to keep it."
    )
