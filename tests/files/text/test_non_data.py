"""Rows of units, footnotes, repeated headers and totals."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from stablefit._io.text.non_data import check_no_totals, is_note, units_rows, without_rows
from stablefit._io.text.split import Row
from stablefit._utils.warning_classes import InputWarning

pytestmark = pytest.mark.filterwarnings("error")

FRAGMENTS = [
    SimpleNamespace(label=f"{name}.csv", n_footer_lines=count)
    for name, count in [("a", 0), ("b", 1), ("c", 3)]
]


def rows_of(text):
    return [Row(i, i + 1, line.split(",")) for i, line in enumerate(text.split("/"), 3)]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("x,1,2", 0),
        ("x,kg,m/x2,1,2", 1),
        (",kg,/x,1,2", 1),
        (",kg/x,1,2", 1),
        (",kg,2/x,1,2", 0),
        ("7,kg,m/x,1,2", 1),
        ("x,,/y,1,2", 0),
        (",NA,absent/x,1,2", 0),
        ("x,kg,m/x,1,2", 0),
        (",kg,m/x,kg,2", 0),
        (",kg,m/x,1,2/y,1,m", 0),
        (",kg,m/x,m,2", 1),
        (",a,b/,c,d/x,c,2", 1),
        (",a,b/,c,d/x,1,2", 2),
        (",a,b/,c,d/,e,f/x,1,2", 3),
        (",a,b/,c,d/,e,f/,g,h/x,1,2", 0),
        (",a,b", 0),
    ],
)
def test_up_to_three_rows_of_words_that_never_come_again_are_units(text, count):
    assert units_rows(rows_of(text), [1, 2], "f.csv", ["absent"]) == count


def test_a_row_of_units_that_may_be_data_is_skipped_with_a_warning():
    with pytest.warns(InputWarning) as caught:
        assert units_rows(rows_of("x,kg,,,/y,1,2,3,4"), [1, 2], "f.csv", []) == 1
    assert [str(warning.message) for warning in caught] == [
        "f.csv: line 4, ['x', 'kg', '', ''], is skipped as a row of units. If it is data with a "
        "missing value, add that value's spelling to na_values."
    ]


@pytest.mark.parametrize(
    ("cell", "under_words", "under_numbers"),
    [
        (" Source ", True, True),
        ("* estimated", True, True),
        ("Unit: kg", True, True),
        ("All are rounded.", True, True),
        ("-----", True, True),
        ("New York", False, True),
        ("Total", False, False),
        ("Grand total:", False, False),
        ("(12)", False, False),
        ("NA", False, False),
    ],
)
def test_a_footnote_is_prose_or_any_word_under_numbers(cell, under_words, under_numbers):
    assert (is_note(cell, False), is_note(cell, True)) == (under_words, under_numbers)


def test_only_rows_that_match_in_every_trimmed_cell_are_removed():
    batch = pa.record_batch({"a": ["\ufeffa ", "a", "1", "a"], "b": ["b\r", "2", "b", "b"]})
    assert without_rows(batch, ["a", "b"]).to_pydict() == {"a": ["a", "1"], "b": ["2", "b"]}
    assert without_rows(batch, ["1", "2"]) == batch


def ones_above(count, last):
    return np.vstack([np.ones((count, len(last))), last])


def with_large_row(n_after):
    """Its last row is the sum, and is smaller than its first."""
    rows = ones_above(n_after + 2, [n_after + 0.0] * 2)
    rows[:2] = [[-5000], [5000]]
    return rows


@pytest.mark.parametrize(
    "rows",
    [
        ones_above(4, [4, 4]),
        -ones_above(6, [6, 6, 6]),
        ones_above(4, [4, 4.003]),
        ones_above(4, [4, 4, 9, 9]),
        ones_above(4, [4, 4, 1, 1, 1, 0, 0, 0]),
        ones_above(4, [4, 4, 4, 9, 9, 9]),
        with_large_row(1000),
    ],
)
def test_a_last_row_of_sums_is_refused(rows):
    with pytest.raises(ValueError) as caught:
        check_no_totals(rows, FRAGMENTS)
    assert str(caught.value) == (
        "The last row of c.csv is the sum of the others. Set skip_footer to 4 to leave it out, or "
        "to 3 to keep it."
    )


@pytest.mark.parametrize(
    "rows",
    [
        ones_above(3, [3, 3]),
        ones_above(4, [4, 1]),
        ones_above(4, [4, 9]),
        ones_above(4, [4, 4.005]),
        ones_above(4, [4, 4, 9, 9, 9]),
        np.array([[1.0, 1, 0]] * 4 + [[4, 9, 0]]),
        np.eye(5, 2) + np.array([[0, 0]] * 4 + [[1, 1]]),
        with_large_row(999),
    ],
)
def test_a_last_row_is_kept_unless_enough_of_its_outliers_are_sums(rows):
    check_no_totals(rows, FRAGMENTS)
