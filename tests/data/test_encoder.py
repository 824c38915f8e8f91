"""From typed columns to stored values, a schema, and the matrix that a solver reads."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from stablefit._backend.packed import Packed
from stablefit._data import columns, disk, encoder
from stablefit._data.columns import InMemory
from stablefit._data.disk import Lazy
from stablefit._data.encoder import Encoded, encode, learn_schema, matrix, shard_totals
from stablefit._data.schema import Category, Reading, Schema
from stablefit.exceptions import UnseenLevelWarning

pytestmark = pytest.mark.filterwarnings("error::stablefit.exceptions.UnseenLevelWarning")

NAN = np.nan
DROP = "Use missing='drop' to leave such rows out of the fit"
FILL = ", missing='fill' to fill the missing values"
END = ", or leave the column out."


def encoded(data, missing="error", labelled=None, **options):
    source = InMemory(pd.DataFrame(data) if isinstance(data, dict) else data)
    features = [name for name in source.names if name not in options.get("extras", ())]
    missing = missing.encode().decode()  # equal to the option, but not the same object
    return encode(source, features, labelled or {}, missing, **options)


def refusal(function, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def category(count):
    return Category.of({f"{i:04}": 1 for i in range(count)})


def test_a_finite_matrix_is_not_copied():
    X = np.eye(2)
    found = encoded(X, labelled={"x0": False})
    assert found.values is X
    assert (found.kept, found.has_missing, found.target(None)) == (None, False, None)
    packed = InMemory(csr_array(X), sparse=True)
    assert encode(packed, packed.names, {}, "error").values is packed.matrix


@pytest.mark.parametrize(
    ("features", "expected"), [(["x1", "x0"], [[2, 1]]), (["x0"], [[1]]), (["x1"], [[2]])]
)
def test_columns_of_a_matrix_are_taken_by_name(features, expected):
    assert encode(InMemory(np.array([[1.0, 2]])), features, {}, "error").values.tolist() == expected


def test_a_finite_matrix_still_obeys_the_options():
    X = np.array([[1.0, 2], [3, 4]])
    assert encoded(X, "drop", na_values=["none", "2"]).values.tolist() == [[3, 4]]
    assert encoded(X, complete=np.array([True, False])).kept.tolist() == [True, False]
    both = encode(InMemory(X), ["x0", "x1"], {}, "error", extras=["x1"])
    assert both.target("x1").tolist() == [2, 4]
    assert "must be a data frame" in refusal(encoded, X, labelled={"x0": True})


def test_rows_are_dropped_across_batches(monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK_VALUES", 3)
    X = np.array([[0, NAN, 2, 3, 4, 5, 6, 7]]).T
    found = encoded(X, "drop", complete=np.arange(8) != 4)
    assert found.values[:, 0].tolist() == np.flatnonzero(found.kept).tolist() == [0, 2, 3, 5, 6, 7]
    assert not found.has_missing
    assert encoded({"a": [1.0]}, "drop").kept is None


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ({"a": np.float32([1]), "g": ["u"], "f": [True]}, np.float32),
        ({"a": np.float32([1]), "b": [1.0]}, np.float64),
        ({"a": [1], "g": ["u"]}, np.float64),
        ({"g": ["u"], "f": [True]}, np.float64),
    ],
)
def test_values_are_float32_only_if_the_numbers_are(data, dtype):
    assert encoded(data).values.dtype == dtype


def test_labels_are_numbered_as_they_come_and_extras_are_kept_apart():
    data = {"g": ["v", "u", "v"], "k": [7, 7, 3], "y": ["no", "yes", "no"], "w": [0, 2, 3]}
    found = encoded(data, labelled={"k": True, "w": False}, extras=["y", "w"], weight="w")
    assert found.values.tolist() == [[0, 0], [1, 0], [0, 1]]
    assert found.levels == {"g": ["v", "u"], "k": ["7", "3"], "y": ["no", "yes"]}
    assert found.target("y")[:].tolist() == data["y"]
    assert found.target("w").tolist() == data["w"]
    assert not found.has_missing


def test_missing_labels_are_a_level_and_missing_numbers_wait_to_be_filled():
    found = encoded({"g": ["u", None, "?"], "a": [1, -9, NAN]}, "fill", na_values=["?", "-9"])
    assert_array_equal(found.values, [[0, 1], [1, NAN], [1, NAN]])
    assert (found.levels, found.has_missing, found.kept) == ({"g": ["u", "(missing)"]}, True, None)


def test_a_code_for_missing_values_may_be_too_large_for_float32():
    assert encoded(np.float32([[1]]), na_values=["1e300"]).values.tolist() == [[1]]


@pytest.mark.parametrize(
    ("values", "missing", "options", "what", "hint"),
    [
        ([1, NAN, NAN], "error", {}, "NaN", f" {DROP}{FILL}{END}"),
        (["u", None], "error", {}, "a missing value (NaN)", f" {DROP}{FILL}{END}"),
        ([1, NAN], "fill", {"extras": ["bb"]}, "NaN", f" {DROP}{END}"),
        ([1, NAN], "fill", {"weight": "bb"}, "NaN", f" {DROP}{END}"),
        ([NAN, -np.inf], "drop", {}, "infinity", ""),
        ([0, -0.5], "drop", {"weight": "bb"}, "a negative weight", ""),
    ],
)
def test_a_bad_value_is_located(values, missing, options, what, hint):
    assert refusal(encoded, {"a": 1.0, "bb": values}, missing, **options) == (
        f"X contains {what} in column 'bb', row 1.{hint}"
    )


def test_columns_beside_the_weight_may_be_negative_or_filled():
    found = encoded({"a": [-1, NAN], "w": [0, 1], "z": [-1, NAN]}, "fill", weight="w")
    assert_array_equal(found.values, [[-1, 0, -1], [NAN, 1, NAN]])


def test_labels_are_refused_where_numbers_were_learned():
    assert refusal(encoded, {"g": ["u"]}, labelled={"g": False}) == (
        "Column 'g' holds labels, but was numeric in training."
    )


def test_there_are_no_more_labels_than_codes(monkeypatch):
    monkeypatch.setattr(encoder, "_MOST_CODES", 2)
    assert encoded({"g": list("uv")}).levels == {"g": ["u", "v"]}
    assert refusal(encoded, {"g": list("uvw")}) == "Column 'g' has over 2 different labels."


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_a_schema_has_the_weighted_shares_and_means_of_all_shards(missing):
    names = ["g", "a", "empty"]
    first = Encoded(np.array([[0, 2, NAN], [1, NAN, NAN], [2, 9, NAN]]), {"g": list("vuz")}, {})
    second = Encoded(np.array([[0, 6, NAN]]), {"g": ["v", "unused"]}, {})
    totals = [
        shard_totals(first, names, np.array([0.125, 0.5, 0]), missing),
        shard_totals(Encoded(np.empty((0, 3)), {}, {}), names, None, missing),
        shard_totals(second, names, np.array([0.375]), missing),
    ]
    schema = learn_schema(totals, names, missing)
    assert schema.names == ["g=u", "g=v", "a", "empty"]
    assert schema.sources.tolist() == [0, 0, 1, 2]
    assert schema.categories[0].shares.tolist() == [0.5, 0.5]
    assert schema.means[2:].tolist() == [5, 0]


def test_means_are_learned_only_if_values_may_be_missing():
    def means(missing):
        totals = shard_totals(encoded({"a": [1, 2, 6]}), ["a"], None, missing)
        return learn_schema([totals], ["a"], missing).means

    assert means(b"error".decode()) is None
    assert means("fill").tolist() == means("drop").tolist() == [3]


def test_a_schema_needs_rows():
    totals = shard_totals(encoded({"a": [NAN]}, "drop"), ["a"], None, "drop")
    assert refusal(learn_schema, [totals], ["a"], "drop") == (
        "The input has no rows, or none without a missing value."
    )


@pytest.mark.parametrize(
    ("levels", "detail"),
    [
        (1, ""),
        (2, " once encoded ('g' has 2 levels)"),
        (4096, " once encoded ('g' has 4,096 levels)"),
    ],
)
def test_the_matrix_may_have_4096_columns(levels, detail):
    def schema(width):
        numbers = width - levels
        return Schema(["a"] * numbers + ["g"], [None] * numbers + [category(levels)])

    schema(4096).check_width()
    assert refusal(schema(4097).check_width).startswith(
        f"X has 4,097 columns{detail}, and the limit is 4,096"
    )


@pytest.mark.parametrize(
    ("numbers", "levels", "n_dense"),
    [
        (0, [50], 50),
        (0, [51], 0),
        (5, [48], 53),
        (5, [49], 5),
        (20, [30, 27], 77),
        (20, [30, 28], 20),
        (0, [7, 8, 200], 7),
    ],
)
def test_rare_levels_stay_codes_only_when_they_are_many(numbers, levels, n_dense):
    categories = [None] * numbers + [category(count) for count in levels]
    dense = Schema(["a"] * len(categories), categories).dense_columns
    assert np.flatnonzero(dense).tolist() == list(range(n_dense))


def test_complete_numbers_are_the_matrix_already():
    found = encoded({"a": [1.0]})
    assert matrix(found, ["a"], Schema(["a"], [None]), on_disk=False) is found.values


def test_filling_needs_the_means_of_the_fit():
    found = encoded({"a": [NAN]}, "fill")
    assert refusal(matrix, found, ["a"], Schema(["a"], [None]), on_disk=False) == (
        "To fill missing values in new rows, fit again with missing='fill'."
    )


@pytest.mark.parametrize("on_disk", [False, True])
def test_levels_are_spread_and_missing_values_filled(monkeypatch, on_disk):
    monkeypatch.setattr(disk, "SMALL_BYTES", 0)
    found = encoded({"a": [1, NAN, 3], "g": ["v", "u", "other"], "b": [NAN, 5, 6]}, "fill")
    categories = [None, Category.of({"v": 3, "u": 1}), None]
    schema = Schema(list("agb"), categories, means=np.array([7.0, 0, 0, 8]))
    X = matrix(found, schema.columns, schema, on_disk=on_disk)
    assert isinstance(X, Lazy) is on_disk
    assert X[:].tolist() == [[1, 0, 1, 8], [7, 1, 0, 5], [3, 0.25, 0.75, 6]]


def test_many_levels_are_packed_and_mean_the_same():
    wide = Category.of({f"{i:04}": 101 if i == 3 else 1 for i in range(100)})
    schema = Schema(list("agbh"), [None, wide, None, category(80)])
    data = {"a": [1, 2, 3, 4], "g": ["0000", "?", "0003", "!"], "b": [5, 6, 7, 8], "h": "0001"}
    X = matrix(encoded(data), schema.columns, schema, on_disk=False)
    assert isinstance(X, Packed)
    assert X.positions.tolist() == [0, 4, 101]
    g = np.array([np.eye(100)[0], wide.shares, np.eye(100)[3], wide.shares])
    assert_allclose(X.tocsr().toarray(), np.c_[data["a"], g, data["b"], np.eye(80)[[1] * 4]])


def new_matrix(labels, levels, parsed=False, reading=None):
    source = InMemory(pd.DataFrame({"g": labels}))
    source.parsed = parsed
    schema = Schema(["g"], [Category.of(dict.fromkeys(levels, 1))], reading)
    return matrix(encode(source, ["g"], {}, "fill"), ["g"], schema, on_disk=False, new=source)


def test_unseen_levels_are_counted_but_a_missing_value_is_not_one():
    with pytest.warns(UnseenLevelWarning) as caught:
        X = new_matrix(["z", "A", "y", None, "z"], ["A", "B"])
    (warning,) = (record.message for record in caught)
    assert str(warning) == (
        "Column 'g' has 2 levels with no training rows, such as 'y'. They are treated as an "
        "average of the known levels, except that a weigher which decorrelates or balances the "
        "column gives their rows a weight of 1."
    )
    assert (warning.column, warning.level) == ("g", "y")
    assert X[:, 0].tolist() == [0.5, 1, 0.5, 0.5, 0.5]


@pytest.mark.parametrize(("parsed", "reading"), [(True, None), (False, Reading({}, [], [], None))])
def test_labels_from_text_match_whatever_their_spelling(parsed, reading):
    X = new_matrix(
        ["1.00", "TRUE", " a ", "2", "2.0"], ["1", "2", "2.0", "True", "a"], parsed, reading
    )
    assert X.tolist() == np.eye(5)[[0, 3, 4, 1, 2]].tolist()
    with pytest.warns(UnseenLevelWarning, match="has 3 level"):
        new_matrix(["A", "a.0", "1.05"], ["a", "1"], parsed, reading)


@pytest.mark.parametrize("reading", [None, Reading({}, [], [], None, parsed=False)])
def test_labels_from_typed_sources_must_match_exactly(reading):
    with pytest.warns(UnseenLevelWarning, match="such as '1.0'"):
        new_matrix(["1.0"], ["1", "2"], reading=reading)
