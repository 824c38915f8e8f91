"""Arrays, Parquet, MATLAB and JSON lines as fragments of a source."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse
from scipy.io import savemat

from files.direct.sources import refused
from stablefit._io import fragments, json_lines
from stablefit._io.batches import BatchFile, Place, batch_rows
from stablefit._io.file import File
from stablefit._io.fragments import ArrayFragment, BatchesFragment, ParquetFragment, Partition


def read(fragment, name):
    return [value for batch in fragment.batches([name]) for value in batch[name].to_pylist()]


@pytest.mark.parametrize(
    ("n_items", "expected"),
    [(7, [[0, 1, 2], [3, 4], [5, 6]]), (2, [[0], [1], []]), (4, [[0, 1], [2, 3]]), (2, [[0, 1]])],
)
def test_shares_are_consecutive_and_even(n_items, expected):
    count = len(expected)
    assert [list(fragments.share(range(n_items), i, count)) for i in range(count)] == expected


@pytest.mark.parametrize(
    ("n_columns", "n_rows"), [(0, 131_072), (1, 131_072), (100, 20_971), (16_384, 256)]
)
def test_wider_batches_have_fewer_rows(n_columns, n_rows):
    assert batch_rows(n_columns) == n_rows


def test_a_place_counts_rows_from_one():
    assert Place("f.csv", 1001, True).of(6) == "data row 1,008 of f.csv"


@pytest.mark.parametrize(("index", "rows"), [(0, range(6)), (1, range(6, 12)), (2, range(12, 14))])
def test_parquet_is_split_by_row_groups(tmp_path, index, rows):
    parquet.write_table(pa.table({"a": range(14), "b": range(14)}), tmp_path / "t", 3)
    fragment = ParquetFragment(File(str(tmp_path / "t")), index, 3)
    assert (fragment.first_row, fragment.n_rows) == (rows.start, len(rows))
    assert read(fragment, "a") == list(rows)
    assert next(fragment.batches(["b", "a"])).schema.names == ["b", "a"]
    assert (fragment.named, fragment.ragged, fragment.n_footer_lines) == (True, False, 0)


def test_a_damaged_parquet_page_is_noticed(tmp_path):
    path = tmp_path / "t"
    options = {"compression": None, "write_statistics": False, "write_page_checksum": True}
    parquet.write_table(pa.table({"a": ["marker"]}), path, **options)
    path.write_bytes(path.read_bytes().replace(b"marker", b"market"))
    with pytest.raises(OSError, match="checksum"):
        read(ParquetFragment(File(str(path)), 0, 1), "a")


def test_a_partition_adds_only_the_keys_that_the_file_lacks():
    inner = ArrayFragment(np.arange(10).reshape(5, 2), "m", 1, 2)
    fragment = Partition(inner, {"x0": pa.scalar(-1), "k": pa.scalar("p")})
    assert fragment.schemas[0].names == ["x0", "x1", "k"]
    assert (read(fragment, "x0"), read(fragment, "k")) == ([6, 8], ["p", "p"])
    assert (fragment.first_row, fragment.description, fragment.n_footer_lines) == (3, "array", 0)


def test_a_partition_of_one_stored_column():
    inner = BatchesFragment([pa.table({"a": [1, 2]})], "m", BatchFile())
    assert read(Partition(inner, {"k": pa.scalar(7)}), "k") == [7, 7]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("f2", "float"), (">f8", "double"), ("f4", "float"), (">i2", "int16"), ("u1", "uint8")],
)
def test_arrays_keep_their_type_except_half_floats(dtype, expected):
    fragment = ArrayFragment(np.array([[1, 2, 3], [4, 5, 6]], dtype), "m")
    assert [str(kind) for kind in fragment.schemas[0].types] == [expected] * 3
    assert (read(fragment, "x1"), fragment.named, fragment.first_row) == ([2, 5], False, 0)


def test_structured_and_masked_arrays():
    fragment = ArrayFragment(np.array([(1, "p"), (2, "q")], [("a", "i4"), ("b", "U1")]), "m")
    assert (read(fragment, "b"), fragment.named) == (["p", "q"], True)
    masked = ArrayFragment(np.ma.masked_equal([[1], [2]], 2), "m")
    np.testing.assert_array_equal(read(masked, "x0"), [1, np.nan])


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3,), "float64"), ((1, 2, 3), "float64"), ((2, 2), "complex128")]
)
def test_an_array_must_be_a_real_matrix(shape, dtype):
    with refused(f"m must be a matrix of real numbers; it has shape {shape} and type {dtype}."):
        ArrayFragment(np.zeros(shape, dtype), "m")


def test_the_width_of_an_array_is_limited_but_not_its_length():
    assert len(read(ArrayFragment(np.zeros((16_385, 1)), "m"), "x0")) == 16_385
    with pytest.raises(ValueError, match="16,385 columns, and the limit is 16,384"):
        ArrayFragment(np.zeros((1, 16_385)), "m")


@pytest.mark.parametrize("content", [b"", b"\x93NUMPY\x01"])
def test_a_truncated_npy_file_is_named(tmp_path, content):
    (tmp_path / "t.npy").write_bytes(content)
    with pytest.raises(ValueError, match=r"^Cannot read .*t\.npy: "):
        fragments.npy_array(File(str(tmp_path / "t.npy")))


def matlab(tmp_path, **variables):
    savemat(tmp_path / "t.mat", variables)
    return fragments.matlab_table(File(str(tmp_path / "t.mat"))).to_pydict()


def test_matlab_variables_are_put_side_by_side(tmp_path):
    table = matlab(tmp_path, m=[[1, 2], [3, 4], [5, 6]], row=[[7, 8, 9]], column=[[0], [1], [0]])
    assert table == {"m0": [1, 3, 5], "m1": [2, 4, 6], "row": [7, 8, 9], "column": [0, 1, 0]}
    assert matlab(tmp_path, m=np.ones((300, 1))) == {"m": [1] * 300}
    assert matlab(tmp_path, m=[[1, 2, 3]]) == {"m0": [1], "m1": [2], "m2": [3]}
    assert matlab(tmp_path) == {}


@pytest.mark.parametrize(
    "other",
    [np.ones((2, 2)), np.ones((3, 2, 2)), np.ones((3, 1)) * 1j, sparse.csc_matrix(np.eye(3))],
)
def test_a_matlab_variable_must_be_a_dense_matrix_of_all_rows(tmp_path, other):
    with refused(f"{tmp_path}/t.mat: 'b' is not a dense matrix of 3 rows."):
        matlab(tmp_path, a=np.ones((3, 1)), b=other)


def test_a_damaged_matlab_file_is_named(tmp_path):
    (tmp_path / "t.mat").write_bytes(b"MATLAB")
    with pytest.raises(ValueError, match=r"t\.mat is not a MATLAB file of version 5 to 7: "):
        fragments.matlab_table(File(str(tmp_path / "t.mat")))


@pytest.mark.parametrize("kinds", ["a", "aa", "f", "ff", "fa", "af"])
def test_batches_are_named_if_any_is(kinds):
    items = {"a": np.ones((2, 1)), "f": pd.DataFrame({"x0": [1.0, 1.0]})}
    fragment = BatchesFragment((items[kind] for kind in kinds), "b", BatchFile())
    assert (fragment.named, fragment.ragged, len(fragment.schemas)) == ("f" in kinds, False, 1)
    assert read(fragment, "x0") == read(fragment, "x0") == [1, 1] * len(kinds)


def test_a_column_of_only_missing_values_has_no_type():
    frame = pd.DataFrame({"a": [np.nan] * 300, "b": [np.nan] * 299 + [1]})
    assert BatchesFragment([frame], "b", BatchFile()).schemas[0].types == [pa.null(), pa.float64()]


def test_a_bad_batch_is_numbered():
    with refused("Batch 1 is a dict, not an array or a data frame."):
        BatchesFragment([np.ones((1, 1)), {}], "b", BatchFile())
    with pytest.raises(ValueError, match=r"^Batch 0 mixes types in 'a': "):
        BatchesFragment([pd.DataFrame({"a": [1, "x"]})], "b", BatchFile())


def json_of(tmp_path, *lines):
    (tmp_path / "t.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return json_lines.JsonFragment(File(str(tmp_path / "t.jsonl")), BatchFile())


@pytest.fixture
def small_blocks(monkeypatch):
    """Three lines of nine bytes make a block."""
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 20)


def test_a_later_block_may_bring_a_new_key(tmp_path, small_blocks):
    fragment = json_of(tmp_path, *['{"a": 1}'] * 3, '{"b": [2]}')
    assert fragment.ragged
    assert (read(fragment, "a"), read(fragment, "b")) == ([1, 1, 1, None], [None] * 3 + [[2]])


@pytest.mark.parametrize("n_good", range(8))
def test_a_bad_json_line_is_numbered_and_its_start_is_shown(tmp_path, small_blocks, n_good):
    with pytest.raises(ValueError) as caught:
        json_of(tmp_path, *['{"a": 1}'] * n_good, "x" * 70, '{"a": 1}')
    assert str(caught.value).startswith(
        f"{tmp_path}/t.jsonl must have one JSON object on each line, one type for each key, and "
        f"null for NaN. Line {n_good + 1} is '{'x' * 60}': "
    )


@pytest.mark.parametrize("n_good", range(6))
def test_a_bad_json_line_is_found_within_its_block(tmp_path, n_good):
    with pytest.raises(ValueError, match=f"Line {n_good + 1} is 'x'"):
        json_of(tmp_path, *['{"a": 1}'] * n_good, "x", *['{"a": 1}'] * 3)


def test_only_a_single_line_of_nested_values_is_a_document(tmp_path):
    assert read(json_of(tmp_path, '{"a": [1], "b": 2}'), "b") == [2]
    assert read(json_of(tmp_path, '{"a": [1]}', '{"a": [2]}'), "a") == [[1], [2]]
    with pytest.raises(ValueError, match="is one JSON document"):
        json_of(tmp_path, '{"a": [1], "b": {"0": 2}}')


def test_json_text_may_be_dates_if_its_first_value_is_one(tmp_path):
    first = '{"a": "2024-01-02", "b": "x", "c": null, "n": 1}'
    fragment = json_of(tmp_path, first, '{"a": "x", "b": "2024-01-02", "c": "2024-01-02"}')
    assert fragment.untyped == {"a", "c"}
    assert read(fragment, "c") == [None, "2024-01-02"]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2**63], "uint64"),
        ([1, 2**64 - 1], "uint64"),
        ([1, 2**63 - 1], "int64"),
        ([-1, 2**63], "double"),
        ([0.5, 2**63], "double"),
        ([0.0, 1.0], "double"),
    ],
)
def test_json_keeps_unsigned_keys_exact(tmp_path, values, kind):
    fragment = json_of(tmp_path, *(f'{{"n": 0, "a": {value}}}' for value in values))
    assert (str(fragment.schemas[0].field("a").type), read(fragment, "a")) == (kind, values)
