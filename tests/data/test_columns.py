"""What each container's columns are read as."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import stablefit as sf
from stablefit._backend.packed import Packed
from stablefit._data import columns
from stablefit._data.columns import InMemory, Labels, decoded, from_arrow, label_text, lazy_kind

NAN = np.nan


def read(values, as_labels=False):
    """A series or an Arrow array, as the only column of its library's table."""
    table = pa.table([values], ["a"]) if isinstance(values, pa.Array) else values.to_frame("a")
    (batch,) = InMemory(table).batches(["a"])
    return batch.column("a", as_labels)


def labels_of(column):
    assert isinstance(column, Labels)
    return [column.levels[code] for code in column.codes]


@pytest.mark.parametrize(
    ("values", "expected", "precision"),
    [
        (pd.Series([1.5, NAN], dtype="float32"), [1.5, NAN], np.float32),
        (pd.Series([0.1, NAN]), [0.1, NAN], np.float64),
        (pd.Series([2**24 + 1, None], dtype="Int32"), [2**24 + 1, NAN], np.float64),
        (pd.Series([True, False]), [1, 0], np.float16),
        (pd.Series([True, None], dtype="boolean"), [1, NAN], np.float16),
        (pd.Series([np.True_, None], dtype=object), [1, NAN], np.float16),
        (pd.Series([None, None], dtype=object), [NAN, NAN], np.float16),
        (pd.Series([True, 2.5, pd.NA], dtype=object), [1, 2.5, NAN], np.float64),
        (pl.Series([1.5, None], dtype=pl.Float32), [1.5, NAN], np.float32),
        (pl.Series([3, None], dtype=pl.Int8), [3, NAN], np.float64),
        (pl.Series([False, None]), [0, NAN], np.float16),
        (pa.array(np.array([1.5], np.float16)), [1.5], np.float32),
        (pa.array([1.5, None], pa.float32()), [1.5, NAN], np.float32),
        (pa.array([0.1, None]), [0.1, NAN], np.float64),
        (pa.array([2**53 + 1, None]), [2**53, NAN], np.float64),
        (pa.array([255], pa.uint8()), [255], np.float64),
        (pa.array([Decimal("0.3"), Decimal("1.1"), None]), [0.3, 1.1, NAN], np.float64),
        (pa.array([True, False, None]), [1, 0, NAN], np.float16),
        (pa.array([None, None]), [NAN, NAN], np.float16),
    ],
)
def test_numbers_keep_their_values_and_precision(values, expected, precision):
    assert_array_equal(read(values), np.array(expected, precision), strict=True)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series(["b", None, "1.0", "b"]), ["b", None, "1.0", "b"]),
        (pd.Series(["b", 2.0, NAN], dtype=object), ["b", "2", None]),
        (pd.Series([np.str_("b"), 1], dtype=object), ["b", "1"]),
        (pd.Series([7, 5, None], dtype="category"), ["7", "5", None]),
        (pl.Series(["b", None, ""]), ["b", None, ""]),
        (pl.Series([None, None], dtype=pl.Enum(["a"])), [None, None]),
        (pa.array(["b", None, "a", "b"]), ["b", None, "a", "b"]),
        (pa.array(["b", None], pa.large_string()), ["b", None]),
        (pa.array(["b", None], pa.string_view()), ["b", None]),
        (pa.DictionaryArray.from_arrays([1, None, 0], [5, 7]), ["7", None, "5"]),
    ],
)
def test_text_and_categories_are_labels(values, expected):
    assert labels_of(read(values)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.Series([0.1, 2, NAN], dtype="float32"), ["0.1", "2", None]),
        (pd.Series([0.123456789012, 2, NAN]), ["0.123456789012", "2", None]),
        (pl.Series([True, None]), ["True", None]),
        (pa.array([0.1, 2, NAN, None], pa.float32()), ["0.1", "2", None, None]),
        (pa.array([0.123456789012]), ["0.123456789012"]),
        (pa.array([None, None]), [None, None]),
    ],
)
def test_numbers_can_be_asked_for_as_labels(values, expected):
    assert labels_of(read(values, as_labels=True)) == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (-3.0, "-3"),
        (2.5, "2.5"),
        (np.inf, "inf"),
        (0, "0"),
        ("nan", "nan"),
        (NAN, None),
        (np.float32("nan"), None),
        (None, None),
    ],
)
def test_the_name_of_a_level(value, text):
    assert label_text(value) == text


@pytest.mark.parametrize("series", [pl.Series, pa.array])
def test_a_date_is_refused(series):
    with pytest.raises(ValueError) as raised:
        read(series([date(2024, 1, 5)]))
    assert str(raised.value) == (
        "Column 'a' has type Date. Convert it to numbers or to a category, or drop it."
    )


def test_objects_that_are_not_numbers_are_refused():
    with pytest.raises(ValueError, match=r"^Column 'a' must be a dense array of real numbers"):
        read(pd.Series([1, {}]))


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary(), pa.large_binary()], ids=str)
def test_arrow_text_is_decoded_to_large_strings(kind):
    text = pa.array(["a", "b"], kind)
    assert decoded(text).equals(pa.array(["a", "b"], pa.large_string()))
    coded = pa.DictionaryArray.from_arrays([1, 1, None], text)
    assert decoded(coded).equals(pa.array(["b", "b", None], pa.large_string()))


def test_an_arrow_column_of_several_chunks_is_read_whole():
    (batch,) = InMemory(pa.table({"a": pa.chunked_array([["x"], ["y", "x"]])})).batches(["a"])
    assert labels_of(batch.column("a", False)) == ["x", "y", "x"]
    assert from_arrow(pa.array([1, 2, 3])[1:], "a", False).tolist() == [2, 3]


def test_an_array_is_used_in_place_and_its_columns_are_numbered():
    X = np.array([[1, NAN, np.inf]], np.float32)
    source = InMemory(X)
    assert source.matrix is X
    assert (source.names, source.n_rows, source.most_rows) == (["x0", "x1", "x2"], 1, None)
    assert (source.named, source.on_disk, source.parsed) == (False, False, False)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_a_frame_is_one_batch_whose_columns_have_names(frame):
    source = InMemory(frame({"b": [1, 2, 3], "a": [4, 5, 6]}), first_row=10)
    assert (source.names, source.named, source.matrix) == (["b", "a"], True, None)
    (batch,) = source.batches(["a"])
    assert (batch.n_rows, batch.column("a", False).tolist()) == (3, [4, 5, 6])
    assert batch.fault("a", 2, "NaN") == "X contains NaN in column 'a', row 12."


def test_an_array_is_read_in_blocks_that_know_their_place(monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_VALUES", 7)
    source = InMemory(np.arange(14).reshape(7, 2), first_row=100)
    batches = list(source.batches(source.names))
    assert [batch.n_rows for batch in batches] == [3, 3, 1]
    assert [batch.column("x1", False).tolist() for batch in batches] == [
        [1, 3, 5],
        [7, 9, 11],
        [13],
    ]
    assert batches[1].fault("x1", 2, "infinity") == "X contains infinity in column 1, row 105."
    with pytest.raises(ValueError, match="must be a data frame: the training data had categories"):
        batches[0].column("x1", True)


def test_a_memory_map_is_known_to_be_on_disk(tmp_path):
    np.save(tmp_path / "X.npy", np.eye(2))
    assert InMemory(np.load(tmp_path / "X.npy", mmap_mode="r")).on_disk is True


def test_masked_entries_are_missing_values():
    X = np.ma.masked_equal([[1, 9], [9, 4]], 9)
    assert_array_equal(InMemory(X).matrix, [[1, NAN], [NAN, 4]])


def test_an_array_like_needs_a_length_or_a_conversion():
    class Convertible:
        def __array__(self, dtype=None, copy=None):
            return np.array([[1.0, 2.0]])

    for X in ([[1, 2]], Convertible(), np.array([[1, "2"]], object)):
        assert_array_equal(InMemory(X).matrix, np.array([[1.0, 2.0]]), strict=True)


def test_a_sparse_matrix_is_packed_only_where_it_is_allowed():
    X = csr_array(np.eye(2))
    packed = InMemory(X, sparse=True).matrix
    assert (type(packed), np.asarray(packed).tolist()) == (Packed, [[1, 0], [0, 1]])
    assert type(InMemory(np.eye(2), sparse=True).matrix) is np.ndarray
    with pytest.raises(TypeError, match="dense data is required"):
        InMemory(X)


@pytest.mark.parametrize("empty", [np.empty((0, 1)), pd.DataFrame({"a": []})])
def test_no_rows_are_allowed_on_request(empty):
    source = InMemory(empty, least_rows=0)
    assert (source.n_rows, list(source.batches(source.names))) == (0, [])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.DataFrame({"a": []}), "X needs at least one row and one column; got shape (0, 1)."),
        (pd.DataFrame(index=[1]), "X needs at least one row and one column; got shape (1, 0)."),
        (pd.DataFrame({1: [0], "1": [0]}), "Two columns of X have the same name as text."),
        ("X.csv", "Only a weigher reads files and streams."),
        (Path("X.csv"), "Only a weigher reads files and streams."),
        (sf.Stream(iter([])), "Only a weigher reads files and streams."),
        (pl.LazyFrame({"a": [1]}), "X is a lazy frame, which only a weigher reads"),
        (ds.dataset(pa.table({"a": [1]})), "X is a lazy frame, which only a weigher reads"),
        (3.5, "X is a float, not an array, a frame or an Arrow stream."),
        (np.array([[1, 2, 3], [4, 5, "x"]], object), "X, in column 2, row 1, must be"),
    ],
)
def test_what_is_not_a_table_in_memory_is_refused(X, message):
    with pytest.raises(ValueError) as raised:
        InMemory(X)
    assert str(raised.value).startswith(message)


def test_too_many_columns_are_refused_before_any_conversion(monkeypatch):
    class Unread:
        shape = (1, 3)

    monkeypatch.setattr(columns, "MAX_COLUMNS", 2)
    for X in (Unread(), [[1, 2, 3]]):
        with pytest.raises(ValueError, match="X has 3 columns, and the limit is 2"):
            InMemory(X)
    assert InMemory(np.ones((3, 2))).names == ["x0", "x1"]
    # A frame's columns may yet be selected by name, so its width is checked later.
    assert InMemory(pd.DataFrame([[1, 2, 3]])).names == ["0", "1", "2"]


def test_lazy_tables_are_told_from_tables_in_memory():
    table = pa.table({"a": [1]})
    delta_table = type("DeltaTable", (), {"to_pyarrow_dataset": None})()
    assert lazy_kind(delta_table) == "delta"
    assert lazy_kind(ds.dataset(table)) == "dataset"
    for stream in (ds.dataset(table).scanner(), table.to_reader(), pl.LazyFrame({"a": [1]})):
        assert lazy_kind(stream) == "stream"
    frames = table, table.to_batches()[0], table.to_pandas(), pl.DataFrame({"a": [1]})
    for in_memory in (*frames, table["a"], pl.Series([1]), pd.Series([1]), np.eye(2), [[1]]):
        assert lazy_kind(in_memory) is None
    with pytest.raises(ValueError, match=r"X is a Spark frame\. Use sf\.spark\.fit"):
        lazy_kind(type("DataFrame", (), {"mapInArrow": None})())
