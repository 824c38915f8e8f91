"""Splitting lines into cells, and choosing how to."""

import pytest

from stablefit._io.options import Options
from stablefit._io.text.split import (
    Row,
    Splitter,
    _aligned_ends,
    _fit,
    choose_splitter,
    usual_width,
)

COMMAS = Splitter(",", True)


def rows_of(*lines):
    return [Row(i, i + 1, line.split(",")) for i, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("splitter", "line", "cells"),
    [
        (COMMAS, '"a,b", c', ["a,b", " c"]),
        (COMMAS, '"a"b,c', ["ab", "c"]),
        (Splitter(",", False), '"a,b",c', ['"a', 'b"', "c"]),
        (Splitter(",", True, True), ' a, "b,c" ', ["a", "b,c "]),
        (Splitter("\t", True, True), "\ta\t", ["", "a", ""]),
        (Splitter(" ", True), " a  b ", ["", "a", "", "b", ""]),
        (Splitter(" ", True, True), ' a  "b c" ', ["a", "b c"]),
        (Splitter(" ", False, True, ()), '  a b   "c  d \r\n', ["a b", '"c', "d"]),
    ],
)
def test_a_line_is_split_into_cells(splitter, line, cells):
    assert list(splitter.reader([line])) == [cells]


@pytest.mark.parametrize(
    ("line", "cells"),
    [
        ("a b 12 345\r\n", ["a b", "12", "345"]),
        ("     2 3 5", ["", "2", "3 5"]),
        ("a b 12 34", ["a b 12 34"]),
        ("a b 12 3456", ["a b 12 3456"]),
        ("a bc12 345", ["a bc12 345"]),
        ("a b 12x  5", ["a b 12x", "5"]),
        ("a b\t12 345", ["a b", "12 345"]),
    ],
)
def test_a_printed_line_is_cut_at_the_column_ends_only_if_it_fits_them(line, cells):
    assert list(Splitter(" ", False, True, (3, 6, 10)).reader([line])) == [cells]


def test_a_sample_numbers_its_lines_and_leaves_out_blanks_and_rules():
    head = 'title\nmore\n a , b\n---,---\n\n ,\n"x\ny",\n1,2'
    rows = COMMAS.sample(head, 2)
    assert rows == [Row(2, 3, ["a", "b"]), Row(6, 8, ["x\ny", ""]), Row(8, 9, ["1", "2"])]
    assert [row.filled for row in rows] == [2, 1, 2]


@pytest.mark.parametrize(("width", "n_rows"), [(1, 200), (50_000, 5), (66_667, 3)])
def test_a_sample_ends_at_200_rows_or_once_past_200_000_cells(width, n_rows):
    line = "x" + "," * (width - 1) + "\n"
    assert len(COMMAS.sample(line * (n_rows + 2), 0)) == n_rows


def test_a_sample_ends_before_a_field_that_is_too_long():
    assert COMMAS.sample("a,b\n" + "x" * 200_000, 0) == [Row(0, 1, ["a", "b"])]


@pytest.mark.parametrize(
    ("lines", "width"), [([], 0), (["a", "a,b,c", "a"], 1), (["a", "a,b,c", "a,b"], 3)]
)
def test_the_usual_width_is_the_commonest_and_then_the_widest(lines, width):
    assert usual_width(rows_of(*lines)) == width


def test_a_fit_is_the_share_of_even_rows_and_of_numbers_in_the_last_20():
    assert _fit(rows_of("1", "a,b", "1,2", "a,b,3")) == (2 / 4, 4 / 8)
    assert _fit(rows_of("1", "1,2", *["a,3"] * 19)) == (20 / 21, 21 / 40)


@pytest.mark.parametrize(
    ("head", "options", "expected"),
    [
        *[(f"a{mark}b\n1{mark}2\n", {}, Splitter(mark, True)) for mark in ",;|\t "],
        ("a\n1\n", {}, COMMAS),
        ("a,b\n1,2\n", {"delimiter": ":"}, Splitter(":", True)),
        ("a b\n1 2\n", {"delimiter": ","}, COMMAS),
        ("a,b\n1,2\n", {"quoting": False}, Splitter(",", False)),
        ("a,b\n1,2\n", {"quoting": True}, COMMAS),
        ("a;b\n1,5;2,5\n3,5;4,5\n", {}, Splitter(";", True)),
        ("a,b\n1\n", {}, COMMAS),
        ("a;b\nc\nd\n", {}, COMMAS),
        ("a;b\n", {}, Splitter(";", True)),
        ("a;b\na;b\n1|2\n", {"skip_rows": 2}, Splitter("|", True)),
        ('a, b\n1, "x"\n', {}, Splitter(",", True, True)),
        ('a\t b\n1\t "x"\n', {"delimiter": "\t"}, Splitter("\t", True, True)),
        ('a, b\n1, "x"\n', {"quoting": False}, Splitter(",", False)),
        ('a, b\n1, ""\n', {}, COMMAS),
        ("a, b\n1, 2\n", {}, COMMAS),
        ("a b\nc d\n", {}, Splitter(" ", True)),
        ("a b,c\nd e,f\n", {}, COMMAS),
        ("a,b\n1 2 3,x\n4 5 6,y\n", {}, COMMAS),
        ("a b,c\n1 x,y\n", {}, Splitter(" ", True)),
        ("a b c;d\n1 2 x;y\n1 2 x\n", {}, Splitter(" ", True)),
        ("a   b\n 1 2\n", {}, Splitter(" ", True, True)),
        ("a b  c\nx  1\ny z w  22\n", {}, Splitter(" ", False, True, ())),
        ("a b c d\n  x 100\ny z 200\n", {}, Splitter(" ", False, True, (3, 7))),
    ],
)
def test_the_splitter_that_gives_even_rows_and_then_numbers_is_chosen(head, options, expected):
    assert choose_splitter(head, Options(**options)) == expected


@pytest.mark.parametrize(
    ("lines", "ends"),
    [
        ([], ()),
        ([" a  b"], ()),
        ([" a  b", " 1 22"], (2, 5)),
        (["a b c", "  1 2"], (3, 5)),
        (["x", " a  b", " 1 22", " 3  4", "a long note"], (2, 5)),
        (["x", "y", " a  b", " 1 22", "z"], (2, 5)),
        (["     a", "xyz  1", "x    2"], (3, 6)),
        (["     a", "x    1", "xy   2"], (2, 6)),
        (["     a", "xyz  1"], (3, 6)),
        (["     a", " yz  1", "x    2"], (6,)),
        (["n    a", "xyz  1", "xy   2"], (6,)),
        (["\t    a", "xyz  1", "xy   2"], (6,)),
        (["     a", "\tyz  1", "x    2"], (3, 6)),
    ],
)
def test_printed_columns_end_where_all_lines_of_the_middle_length_agree(lines, ends):
    assert _aligned_ends("\r\n".join(["title", *lines]), 1) == ends
