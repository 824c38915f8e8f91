"""The types that columns of delimited text take in a Parquet output.

A column that the fit used as numbers is written as numbers. Any other only passes through, and
becomes numbers only if those print as the very cells that were read.
"""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from stablefit._io.plan import ColumnPlan, ColumnUse
from stablefit._io.source import Source
from stablefit._io.text import values
from stablefit._utils.types import Arrow

_CODE = r"^(\+|-?0\d|-?\d{16,}$)"  # a plus sign, leading zeros, or more digits than a float keeps


@dataclass
class _Styles:
    """The ways of printing numbers that give every cell so far. Batches and ranks are merged."""

    # "whole" is 3; "short" is 3 and 2.5; "pointed" is 3.0 and 2.5; "any" also allows 2.50.
    left: set[str]
    has_cells: bool = False

    @classmethod
    def allowed(cls, use: ColumnUse) -> "_Styles":
        if use.is_category or use.decimal == ",":
            return cls({"whole"})
        return cls({"whole", "any"} if _is_quantity(use) else {"whole", "short", "pointed"})

    def add(self, text: Arrow) -> None:
        self.has_cells |= text.null_count < len(text)
        self.left = {style for style in self.left if _prints_as(text, style)}

    def merge(self, later: "_Styles") -> None:
        self.left &= later.left
        self.has_cells |= later.has_cells


def numeric_types(source: Source, plan: ColumnPlan) -> dict[str, Arrow]:
    """The type of each text column that is to be written as numbers. It reads the rows once."""
    names = [name for name in source.names if name in source.text_columns]
    styles = {name: _Styles.allowed(plan[name]) for name in names}
    with source.failing_together():
        for batch, _ in source.batches(names, "Reading"):
            for name in names:
                if styles[name].left:
                    styles[name].add(cells(batch[name], plan, name))
    return {
        name: pa.int64() if "whole" in found.left else pa.float64()
        for name, found in source.merged(styles).items()
        if found.left and found.has_cells
    }


def cells(column: Arrow, plan: ColumnPlan, name: str) -> Arrow:
    """The text to make numbers of. In a column that passes through, only "" is a missing value."""
    if _is_quantity(plan[name]):
        return values.labels(column, plan.missing.spellings)
    text = column.cast(pa.string())
    return pc.if_else(pc.equal(text, ""), None, text)


def _is_quantity(use: ColumnUse) -> bool:
    return use.used and use.holds is not None and not (use.is_category or use.holds.doubt)


def _prints_as(text: Arrow, style: str) -> bool:
    numbers = values.plain_numbers(text, pa.int64() if style == "whole" else pa.float64())
    if numbers is None:
        return False
    if style == "any":
        return not pc.any(pc.match_substring_regex(text, _CODE)).as_py()
    printed = numbers.cast(pa.string())
    if style != "pointed":
        return not pc.any(pc.not_equal(printed, text)).as_py()
    printed = pc.replace_substring_regex(printed, r"^-?\d+$", r"\0.0")
    others = text.filter(pc.not_equal(printed, text))  # Python writes exponents in its own way
    return all(repr(float(cell.as_py())) == cell.as_py() for cell in others)
