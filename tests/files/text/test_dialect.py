"""Finding the title, the header and the first row of data."""

import pytest

from stablefit._io.options import Options
from stablefit._io.text.dialect import (
    _are_row_names,
    _is_header,
    _mostly_numbers,
    _padded,
    _top_row,
    sniff,
)
from stablefit._io.text.split import Row

DATA = "1.5,2.5,3.5\n4.5,5.5,6.5\n7.5,8.5,9.5\n"
ABC, UNNAMED = ["a", "b", "c"], ["x0", "x1", "x2"]
ABOUT_QUOTES = "whether quotes enclose fields with quoting=True or False."


def rows_of(text):
    """The rows of lines that are joined by slashes. An empty line is counted and left out."""
    return [Row(i, i + 1, line.split(",")) for i, line in enumerate(text.split("/")) if line]


def dialect_of(head, **options):
    return sniff(head, "f.csv", Options(**options))


def error_of(head, **options):
    with pytest.raises(ValueError) as caught:
        dialect_of(head, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("head", "options", "names", "title_units_first"),
    [
        ("a,b,c\n" + DATA, {}, ABC, (0, 0, 1)),
        (DATA, {}, UNNAMED, (0, 0, 0)),
        ("Title\n\n" + DATA, {}, UNNAMED, (2, 0, 2)),
        ("Year,2020\n" + DATA, {"header": False, "skip_rows": 1}, UNNAMED, (1, 0, 1)),
        ("Year,2020,a,b,c\n" + DATA, {}, UNNAMED, (1, 0, 1)),
        ("1,2,3,4,5\na,b,c\n" + DATA, {}, ABC, (1, 0, 2)),
        ("Title\n\na,b,c\nkg,m,s\n---\n" + DATA, {}, ABC, (2, 2, 5)),
        ("a,b,c\nkg,m,s\n" + DATA, {"na_values": ["kg", "m", "s"]}, ABC, (0, 0, 1)),
        ("d,e,f\na,b,c\n" + DATA, {"skip_rows": 1}, ABC, (1, 0, 2)),
        ("a,,\nd,e,f\n" + DATA, {"skip_rows": 0}, ["a", "Unnamed: 1", "Unnamed: 2"], (0, 1, 2)),
        ("a,b,c\n" + DATA, {"header": False}, UNNAMED, (0, 0, 0)),
        (DATA, {"header": True}, ["1.5", "2.5", "3.5"], (0, 0, 1)),
        ('"a\nz",b,c\n' + DATA, {}, ["a\nz", "b", "c"], (0, 0, 2)),
        ("\na,b,c\n", {}, ABC, (1, 0, 2)),
        ("b,c\nr,1,2\ns,1,2\n", {}, ["Unnamed: 0", "b", "c"], (0, 0, 1)),
    ],
)
def test_names_and_skipped_lines_are_found(head, options, names, title_units_first):
    dialect = dialect_of(head, **options)
    assert dialect.names == names
    assert dialect.has_header is (names != UNNAMED)
    assert (dialect.title_lines, dialect.units_lines, dialect.first_line) == title_units_first


def test_numeric_columns_are_judged_by_the_last_60_rows_of_the_sample():
    head = "a,b,c,d\n1,1,,x\n1,,1,x\n" + "1,,,x\n" * 59
    assert dialect_of(head).numeric == [0, 2]


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ("\n \n", "f.csv has no rows."),
        (
            "\n\n\n1,2\nTitle\n" + DATA,
            "f.csv: line 4 may be a title or a damaged row. Say how many lines to skip with "
            "skip_rows.",
        ),
        (
            "\n\n\n1;2;3;4;5\n9;8;7;6;5\n",
            "f.csv: line 4, which starts '1;2;3;4', may be the column names or the first row. "
            "Say which with header=True or False.",
        ),
        (
            "\n\n\na;b;c;d;e\n1.5;2;3;4;5;6\n2.5;2;3;4;5;6\n",
            "f.csv has 5 names on line 4, and 6 fields in its rows. Add the name that is lacking, "
            "or put quotes around fields that hold ';'.",
        ),
        (
            "a,b\nx,1,2\nx,3,4\n",
            "f.csv has 2 names on line 1, and 3 fields in its rows. Add the name that is lacking, "
            "or put quotes around fields that hold ','.",
        ),
        (
            '"Title" here\n\n\na,b,c\n1,2,3\n4,5,"x"y\n',
            f"f.csv: on line 6, text follows a closing quote. Say {ABOUT_QUOTES}",
        ),
        (
            '\n\n\na,b,c\n1,2,3\n4,5,"x\\"y"\n',
            "f.csv: line 6 seems to have a backslash before a quote, as Spark writes it. Write "
            f"quotes doubled, with Spark's escape='\"', or say {ABOUT_QUOTES}",
        ),
    ],
)
def test_a_doubtful_layout_is_refused_with_its_line(head, message):
    assert error_of(head) == message


def test_a_table_may_have_16_384_columns_and_no_more():
    options = {"delimiter": ",", "header": False, "skip_rows": 0}
    assert len(dialect_of("1" + "," * 16_383, **options).names) == 16_384
    assert error_of("1" + "," * 16_384, **options) == (
        "f.csv has 16,385 columns, and the limit is 16,384."
    )


@pytest.mark.parametrize(
    ("last", "quoting"),
    [
        ('1,2,"x"y\n', True),
        ('1,2,"x"y\n', False),
        ('1,"2"  ,"3" \n', None),
        ('1,2,"cut off', None),
        ('1,2\\","cut off', None),
    ],
)
def test_quotes_pass_if_declared_or_followed_by_spaces_or_cut_off(last, quoting):
    assert dialect_of("a,b,c\n" + DATA + last, quoting=quoting).names == ABC


def test_quotes_are_checked_in_the_first_10_000_lines():
    head, bad = "a,b\n" + "1,2\n" * 9_998, '1,"x"y\n'
    assert "on line 10,000, text follows" in error_of(head + bad)
    assert dialect_of(head + "1,2\n" + bad).names == ["a", "b"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1", True), ("a,NA", False), ("a,b,1", True), ("a,b,c,1", False), ("a,,NA,1", True)],
)
def test_a_numeric_column_has_as_many_numbers_as_words_below_its_top(cells, expected):
    assert _mostly_numbers(cells.split(",")) is expected


@pytest.mark.parametrize(
    ("above", "line"),
    [
        ("a,b,c,d", 0),
        ("a,b,c", 0),
        ("a,b,c,d,e", 0),
        ("a,b,c,d,e,f", 1),
        ("a,b,,", 1),
        ("a,b,c,/a,b,c,d", 1),
        ("a,b,c,d/e,f,g,h", 0),
        ("a,b,c,d//e,f,g,h/i,j,k,l", 2),
        ("a,b,c,d//e,f,g,", 0),
        ("1,b,c,d/e,f,g,h", 0),
        ("Title,,,/1,,,/2,,,", 1),
        ("1,,/1,,,,", 2),
        ("a,NA,NA,NA", 0),
        ("NA,NA,NA/NA,NA,NA", 2),
        ("1,2,x,/a,b,c,d", 0),
        ("1,2,,/a,b,c,d", 1),
        ("1,x,y,/a,b,c,d", 1),
        ("1,2,3,/a,b,c,d", 0),
    ],
)
def test_the_top_row_is_the_fullest_row_of_words_above_the_numbers(above, line):
    rows = rows_of(above + "/1,2,3,4/5,6,7,8")
    body = [row for row in rows if len(row.cells) == 4]
    assert _top_row(rows, body, [0, 1, 2, 3]).start == line


@pytest.mark.parametrize(
    ("text", "width", "numeric", "line"),
    [
        ("Title,,/a,b,c/d,e,f", 3, [], 1),
        ("a,b,/d,e,/f,,", 3, [], 0),
        ("a,,/b,c,d" + "/e,f," * 59, 3, [], 1),
        ("a,,/b,c,/d,e,f" + "/g,h," * 60, 3, [], 1),
        ("1,2/a,b/3,4", 2, [0, 1], 0),
        ("a,b,/1,2,3", 3, [0, 1, 2], 0),
        ("a,b,NA/c,d,1", 3, [2], 1),
        ("x/a,1,/b,2,", 3, [1], 1),
        ("x/a,1,,,", 5, [1], 1),
        ("a,b,c/1,2,3,4,5", 5, [0, 1], 1),
        ("a,b,c,d/1,2,3,4,5", 5, [0, 1], 0),
    ],
)
def test_the_top_row_of_narrow_sparse_and_wordy_tables(text, width, numeric, line):
    rows = rows_of(text)
    body = [row for row in rows if len(row.cells) == width]
    assert _top_row(rows, body, numeric).start == line


@pytest.mark.parametrize(
    ("names", "below", "expected"),
    [
        ("a,b,c", "1,2,3,/,,,4", ",a,b,c"),
        ("a,b,c", "1,2,3,", "a,b,c,"),
        ("a,b", "1,2,3,4", "a,b"),
        ("#,a,b,c,d", "1,2,3,4", "a,b,c,d"),
        ("#,a,b,c", "1,2,3,4", "#,a,b,c"),
        ("#,a,b,c,d,e", "1,2,3,4", "#,a,b,c,d,e"),
        ("#,a,b,c", "1,2,3", "a,b,c"),
        ("a,b", "1,2,3", ",a,b"),
        ("a,b,c,d,,", "1,2,3,4", "a,b,c,d"),
        ("a,b,c,d,e", "1,2,3,4", "a,b,c,d,e"),
        ("!,b,c,d,e", "1,2,3,4", "!,b,c,d,e"),
    ],
)
def test_a_header_is_fitted_to_the_width_of_the_rows(names, below, expected):
    rows = rows_of(below)
    assert _padded(names.split(","), len(rows[0].cells), rows) == expected.split(",")


@pytest.mark.parametrize(
    ("cells", "expected"), [("1,2", True), ("St. A,b", True), ("a,a", False), ("1,2.5", False)]
)
def test_row_names_are_distinct_and_have_no_fractions(cells, expected):
    assert _are_row_names(cells.split(",")) is expected


@pytest.mark.parametrize(
    ("text", "numeric", "expected"),
    [
        ("a,b/1,2,3", [2], None),
        ("a/1,2,3", [2], None),
        ("a,b,c/1,2,3", [2], True),
        ("a/b", [], True),
        ("a/b/a", [], False),
        ("a,b/x,b", [], False),
        ("a,b/a,x", [], False),
        ("a,b/b,a", [], True),
        ("a,b,c/a,x,y", [], True),
        ("a,b,c/a,x,y/x,y,c", [], False),
        ("a,b,c,d/x,y,c,d", [], False),
        ("a,1.5/1,2", [0, 1], True),
        ("a,b,2,1/1,2,3,4", [0, 1, 2, 3], True),
        ("a,2,1/1,2,3", [0, 1, 2], None),
        ("a,1,1/1,2,3", [0, 1, 2], None),
        ("a,1,2/1,2,3", [0, 1, 2], True),
        ("a,1,2,3.5/1,2,3,4", [0, 1, 2, 3], None),
        ("a,1,999999999/1,2,3", [0, 1, 2], True),
        ("a,1,1000000000/1,2,3", [0, 1, 2], None),
        ("0/1.5", [0], False),
        ("0,1/1.5,2/3,4", [0, 1], True),
        ("0,1/1,2/3.5,4", [0, 1], False),
        ("0,1", [0, 1], False),
        ("0,2/1.5,2", [0, 1], False),
        ("1,2/1.5,2", [0, 1], False),
        ("0,1,2/1,2,3", [0, 1, 2], None),
        ("5,6,7/1.5,2,3", [0, 1, 2], None),
        ("5,6,8/1.5,2,3", [0, 1, 2], False),
        ("1900,2000,2100/1,2,3", [0, 1, 2], None),
        ("1950,2000/1,2", [0, 1], None),
        ("1899,2000,2100/1,2,3", [0, 1, 2], False),
        ("1900,2000,2101/1,2,3", [0, 1, 2], False),
        ("2000,1990/1,2", [0, 1], False),
    ],
)
def test_a_top_row_is_a_header_or_data_or_could_be_either(text, numeric, expected):
    top, *below = rows_of(text)
    assert _is_header(top.cells, below, numeric) is expected
