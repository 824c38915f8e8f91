"""Parsing a text file: encodings, skipped lines, footers, ragged rows and open quotes."""

import pytest

from stablefit._io.batches import BatchFile
from stablefit._io.file import File
from stablefit._io.options import Options
from stablefit._io.text import fragment as module
from stablefit._io.text.fragment import TextFragment
from stablefit._utils.warning_classes import InputWarning

pytestmark = pytest.mark.filterwarnings("error::stablefit._utils.warning_classes.InputWarning")

ROWS = ["1,2,x", "3,4,y", "5,6,z", "7,8,x", "9,0,y"]
TABLE = "a,b,c\n" + "\n".join(ROWS) + "\n"
LABELLED = "a,b,c\nx,1,2\ny,3,4\nz,5,6\n"


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Writes f.csv and returns its fragment."""
    monkeypatch.chdir(tmp_path)

    def opened(content, encoding="utf-8", **options):
        (tmp_path / "f.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return TextFragment(File("f.csv"), Options(encoding=encoding, **options), BatchFile())

    return opened


@pytest.fixture
def error_of(opened):
    def error_of(content, **options):
        with pytest.raises(ValueError) as caught:
            rows_of(opened(content, **options))
        return str(caught.value)

    return error_of


@pytest.fixture(params=[None, 24], ids=["one batch", "many batches"])
def any_batches(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(module, "_BLOCK_BYTES", request.param)


def rows_of(fragment):
    batches = fragment.batches(fragment.schemas[0].names)
    return [",".join(row.values()) for batch in batches for row in batch.to_pylist()]


def ragged_message(line, n_fields, text):
    return (
        f"f.csv: the row near line {line} has {n_fields} fields, and the table has 3: {text!r}. "
        "Correct or delete that line. If the file is not split by ',', give its delimiter. See "
        "also skip_rows, skip_footer, and quoting=True or False."
    )


@pytest.mark.parametrize(
    ("content", "options", "description"),
    [
        (TABLE, {}, "utf-8, commas, a header"),
        ("1.5;2\n3;4\n", {"encoding": "utf-8-sig"}, "utf-8, semicolons, no header"),
        ("a:b\n1:2\n", {"delimiter": ":", "encoding": "windows-1252"}, "cp1252, ':', a header"),
    ],
)
def test_the_description_is_the_same_before_and_after_a_clean_read(
    opened, content, options, description
):
    fragment = opened(content, **options)
    assert fragment.description == f"text ({description})"
    rows_of(fragment)
    assert fragment.description == f"text ({description})"


def test_skipped_lines_are_counted_once_by_where_they_were(opened, any_batches):
    inside = "1,2,x\n# remark\n-----\n,,\n \n,\na,b,c\n"
    notes = "Note,,\nSource,,\nOne\nTwo\n"
    fragment = opened("Title\n\na,b,c\nkg,m,\n" + inside + "3,4,y\n" * 9 + notes)
    assert rows_of(fragment) == rows_of(fragment) == ["1,2,x"] + ["3,4,y"] * 9
    assert fragment.description == (
        "text (utf-8, commas, a header, 2 lines above it skipped, 1 line under it skipped, "
        "3 lines among the rows skipped, 4 lines at the end skipped)"
    )


def test_columns_come_in_the_order_asked_for_without_the_file_being_read_again(opened, tmp_path):
    fragment = opened(TABLE)
    rows_of(fragment)
    (tmp_path / "f.csv").unlink()
    (batch,) = fragment.batches(["c", "a"])
    assert batch.schema.names == ["c", "a"]
    assert batch["c"].to_pylist() == list("xyzxy")


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a,b", {}, []),
        ("a,b\n", {}, []),
        ("a,b\n,\n", {}, []),
        ("a\n1\nNote\n", {}, ["1", "Note"]),
        ("a,b\n1,2\n3,4\nNote,\n", {}, ["1,2", "3,4"]),
        ("1,2\nx0,x1\n3,4\n", {"header": False}, ["1,2", "x0,x1", "3,4"]),
        ('a,b\n1,"x"\n', {}, ["1,x"]),
        ('a,b\n1,"x"\n', {"quoting": False}, ['1,"x"']),
        ('Title\na, b\n1, "x, y"\n2, z\n', {}, ["1,x, y", "2,z"]),
        ('\ufeff1, "x"\n2, y\n', {"header": False}, ["1,x", "2,y"]),
        ("\ufeff1,x\n2,y\n", {"header": False}, ["1,x", "2,y"]),
        ("a b  c\nx  1\ny z w  22\n", {}, ["x,1", "y z w,22"]),
        ('a,b,c\n1,2,"x,\ny"\n', {}, ["1,2,x,\ny"]),
        ('a,b,c\n1,2,"x,,,\ny\nz"\n', {}, ["1,2,x,,,\ny\nz"]),
        ('a,b,c\n1,2,"x,,\n"\n', {}, ["1,2,x,,\n"]),
        ('a,b,c\n1,2,"x\n3,4,y"\n', {"quoting": True}, ["1,2,x\n3,4,y"]),
    ],
)
def test_rows_are_read_as_text(opened, content, options, rows):
    assert rows_of(opened(content, **options)) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("row", ["1,Köln", '1, "Köln"'])
def test_a_given_encoding_is_used(opened, encoding, row):
    fragment = opened(f"größe,b\n{row}\n".encode(encoding), encoding)
    assert fragment.schemas[0].names == ["größe", "b"]
    assert rows_of(fragment) == ["1,Köln"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_detected_without_a_warning(opened, encoding):
    assert rows_of(opened("a,b\n1,Köln\n".encode(encoding), None)) == ["1,Köln"]


def test_the_encoding_is_detected_from_the_first_block_that_is_not_ascii(opened, monkeypatch):
    monkeypatch.setattr(module, "_HEAD_BYTES", 64)
    word = "x" * 20 + "ö" + "y" * 20
    with pytest.warns(InputWarning) as caught:
        fragment = opened(("a,b\n" + "1,x\n" * 15 + f"2,{word}\n").encode("cp1252"), None)
    messages = [str(warning.message).replace("Windows-1252", "cp1252") for warning in caught]
    assert messages == [
        f"f.csv is not Unicode, so it is read as cp1252, which gives {word[:40]!r}. If that is "
        "wrong, name the file's encoding."
    ]
    assert rows_of(fragment)[-1] == f"2,{word}"


def test_a_character_cut_by_the_end_of_a_block_is_still_unicode(opened, monkeypatch):
    monkeypatch.setattr(module, "_HEAD_BYTES", 11)
    assert rows_of(opened("a,b\n1,x\n2,😀\n", None)) == ["1,x", "2,😀"]


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_line_cut_by_the_end_of_the_head_does_not_sway_the_layout(opened, monkeypatch, end):
    monkeypatch.setattr(module, "_HEAD_BYTES", 10)
    assert rows_of(opened(f"a;b{end}1,5;2,5{end}")) == ["1,5,2,5"]
    assert opened(f"a,b{end}1,2,3,4,5{end}").schemas[0].names == ["a", "b"]


def test_a_head_without_a_line_end_is_used_whole(opened, monkeypatch):
    monkeypatch.setattr(module, "_HEAD_BYTES", 5)
    assert opened("a,b,c\n1,2,3\n").schemas[0].names == ["a", "b", "c"]


def test_binary_data_is_refused(error_of):
    assert error_of(b"a,b\n\0\1") == (
        "f.csv is not CSV, TSV, Parquet, Arrow or .npy. If it is text, give its encoding."
    )


@pytest.mark.parametrize("content", [b"a,b\n1,K\xf6ln\n", b'a, b\n1, "K\xf6ln"\n'])
def test_text_that_is_not_in_the_given_encoding_is_refused(error_of, content):
    assert error_of(content) == "f.csv is not valid utf-8. Set encoding."


@pytest.mark.parametrize(
    ("footer", "skip_footer", "n_rows", "n_footer_lines"),
    [
        ("", None, 5, 0),
        ("Note\n", None, 5, 1),
        ('"Note",1\n', None, 5, 1),
        ("Note,,\n", None, 5, 1),
        ("Note\n,,\n,,\n", None, 5, 1),
        ("Note\n" + ",,\n" * 20, None, 5, 1),
        ("One\nTwo,,\n", None, 5, 2),
        ("Note,1,\n", None, 6, 0),
        ("Note,,x\n", None, 6, 0),
        ("1,,\n", None, 6, 0),
        ("\x1a", None, 5, 0),
        ("Note,,\n", 0, 6, 0),
        ("Note\n", 0, 5, 1),
        ("", 1, 4, 1),
        ("", 2, 3, 2),
        ("", 4, 1, 4),
        ("", 5, 0, 5),
        ("1,2\n", 1, 5, 1),
        ("1,2\n", 3, 3, 3),
        ("1,2\n3,4\n", 3, 4, 3),
        ("1,2\n3,4,x\n", 2, 5, 2),
        ("Total,1,x\n", 0, 6, 0),
        ("Total,1,x\n", 1, 5, 1),
    ],
)
def test_a_footer_is_left_out(opened, any_batches, footer, skip_footer, n_rows, n_footer_lines):
    fragment = opened(TABLE + footer, skip_footer=skip_footer)
    assert rows_of(fragment) == [*ROWS, footer.strip()][:n_rows]
    assert fragment.n_footer_lines == n_footer_lines


def test_under_a_column_of_labels_only_prose_is_a_footnote(opened, error_of):
    assert rows_of(opened(LABELLED + "Paris,,\nSource: us,,\n"))[-1] == "Paris,,"
    assert error_of(LABELLED + "Paris\n") == ragged_message(5, 1, "Paris")


@pytest.mark.parametrize("skip_footer", [None, 3])
def test_a_footer_may_have_30_short_lines_more_than_were_declared(opened, error_of, skip_footer):
    content = TABLE + "1,2,x\n" * 40 + "Note\n" * (30 + (skip_footer or 0))
    assert len(rows_of(opened(content, skip_footer=skip_footer))) == 45
    assert error_of(content + "Last\n", skip_footer=skip_footer) == ragged_message(47, 1, "Note")


@pytest.mark.parametrize(
    ("below", "skip_footer", "line", "n_fields", "text"),
    [
        ("1,2\n", None, 7, 2, "1,2"),
        ("1,2,x,y\n", 0, 7, 4, "1,2,x,y"),
        ("Note\n1,2,x\n", None, 7, 1, "Note"),
        ("Note\n1,2,x\n,,\n", None, 7, 1, "Note"),
        ("# remark\nNote\n1,2,x\n", None, 8, 1, "Note"),
        ("Note\n1,2\n", None, 8, 2, "1,2"),
        ("1,2\n3,4\n", 1, 7, 2, "1,2"),
        ("1,2\n3,4,x\n5,6,y\n", 2, 7, 2, "1,2"),
    ],
)
def test_a_ragged_row_outside_the_footer_is_refused(
    error_of, any_batches, below, skip_footer, line, n_fields, text
):
    assert error_of(TABLE + below, skip_footer=skip_footer) == ragged_message(line, n_fields, text)


@pytest.mark.parametrize("first_row", ["1,2,x", '1,2, "x"'])
def test_a_ragged_row_is_shown_by_its_line_in_the_file_and_80_characters(error_of, first_row):
    content = f"Title\n\na,b,c\n{first_row}\n3,4,y\n1,{'2' * 90}\n5,6,z\n"
    assert error_of(content) == ragged_message(6, 2, "1," + "2" * 78)


@pytest.mark.parametrize("n_rows", [1, 2, 9])
def test_a_field_that_holds_whole_rows_is_refused(error_of, n_rows):
    field = "x" + "\n3,4,y" * n_rows
    assert error_of(TABLE + f'1,2,"{field}"\n') == (
        f"f.csv: the field {field[:40]!r} seems to hold {n_rows} more rows, so a quote may be "
        "open. Say whether quotes enclose fields with quoting=True or False."
    )


def test_a_row_longer_than_a_block_is_refused(error_of, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_BYTES", 64)
    assert error_of(TABLE + '1,2,"x\n' + "3,4,y\n" * 50) == (
        "f.csv has a quote that is never closed, or a row of over 4 MB."
    )


def test_a_padded_field_that_never_ends_is_refused(error_of):
    assert error_of(TABLE + '1,2, "x' + "y" * 200_000) == (
        "f.csv has a quote that is never closed, or a row of over 4 MB."
    )


@pytest.mark.parametrize(
    ("below", "cell", "n_notes"),
    [
        ("Total,9,12\n", "Total", 0),
        (" , Sum ,12\n", " Sum ", 0),
        ("Mean,3,4\nSource: us,,\n", "Mean", 1),
    ],
)
def test_a_last_row_that_is_called_a_total_is_refused(error_of, any_batches, below, cell, n_notes):
    assert error_of(LABELLED + below) == (
        f"f.csv: the last row starts {cell!r}, and may be totals. Set skip_footer to "
        f"{n_notes + 1} to leave it out, or to {n_notes} to keep it."
    )


@pytest.mark.parametrize("below", ["All,1,2\nAll,3,4\n", "Total,1,2\nw,3,4\n", "w,1,Total\n"])
def test_a_total_that_repeats_or_does_not_start_the_last_row_is_a_label(opened, below):
    assert rows_of(opened(LABELLED + below))[3:] == below.split()
