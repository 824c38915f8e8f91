"""Training data and new rows, as every weigher and estimator reads them."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from stablefit._backend.packed import Packed
from stablefit._data import disk, encoded_table
from stablefit._data.disk import Lazy, mappings, row_blocks
from stablefit._data.encoded_table import (
    EncodedTable,
    Header,
    in_training_order,
    learn_table,
    match_columns,
    only_column,
    read_matrix,
    read_table,
    warn_of_many_levels,
    with_missing_filled,
)
from stablefit._data.encoder import Encoded
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.schema import Category, Schema
from stablefit._data.y_role import IGNORED, YRole
from stablefit._io.inputs import AlreadyEncoded, new_rows, training_data
from stablefit._io.stream import Stream
from stablefit.exceptions import ColumnWarning

pytestmark = pytest.mark.filterwarnings("error::stablefit.exceptions.ColumnWarning")

NAN = np.nan
FRAME = pd.DataFrame({"g": ["u", "v", "v"], "a": [1.0, 2, 6]})
TREATMENT = YRole(is_needed_to_weigh=True)


class Model(TableEstimator):
    def __init__(self, missing="error"):
        self.missing = missing.encode().decode()  # equal to the option, but not the same object


class Weigher(Model):
    _takes_packed = True
    weigh = None


def refusal(function, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        function(*arguments, **options)
    return str(caught.value)


def fitted(X, missing="error", kind=Model):
    model = kind(missing)
    return model, learn_table(model, X).schema


@pytest.mark.parametrize(
    ("estimator", "nan", "sparse"),
    [
        (TableEstimator(), False, False),
        (Model("error"), False, False),
        (Model("drop"), True, False),
        (Weigher("fill"), True, True),
    ],
)
def test_tags_say_what_input_is_taken(estimator, nan, sparse):
    tags = estimator.__sklearn_tags__().input_tags
    assert (tags.allow_nan, tags.sparse) == (nan, sparse)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failed_fit_leaves_the_estimator_as_it_was(error):
    @all_or_nothing
    def fit(self, value, fails=False):
        self.value_ = value
        if fails:
            self.extra_ = value
            raise error
        return self

    model = Model()
    assert fit(model, 1) is model
    with pytest.raises(error):
        fit(model, 2, fails=True)
    assert vars(model) == {"missing": "error", "value_": 1}
    assert list(inspect.signature(fit).parameters) == ["self", "value", "fails"]


def test_dropped_rows_get_zero_or_the_code_minus_one(monkeypatch):
    monkeypatch.setattr(encoded_table, "row_blocks", lambda kept: row_blocks(kept, step=2))
    monkeypatch.setattr(disk, "SMALL_BYTES", 0)
    kept, codes = np.array([1, 0, 1, 1, 0, 1], bool), np.array([3, 0, 1, 2])
    table = EncodedTable(None, None, kept=kept)
    assert table.spread(codes + 0.5).tolist() == [3.5, 0, 0.5, 1.5, 0, 2.5]
    assert mappings(table.spread(codes))
    assert table.spread_codes(codes).tolist() == [3, -1, 0, 1, -1, 2]
    assert only_column(Encoded(codes[:, None], {}, {}, kept)).tolist() == [3, 0, 0, 1, 0, 2]
    whole = EncodedTable(None, None)
    assert whole.spread(codes) is whole.spread_codes(codes) is codes


def test_a_missing_value_in_any_vector_drops_its_row():
    X, y, w = np.array([[NAN, 1, 2, 3, 4, 5]]).T, [0, NAN, 2, 3, 4, 5], [9, 9, NAN, 9, 1, 4]
    model = Model("drop")
    table = learn_table(model, X, y, w, environments=[0, 0, 0, None, 0, 0])
    assert table.rows.X[:, 0].tolist() == table.target.tolist() == [4, 5]
    assert table.rows.sample_weight.tolist() == [0.25, 1]
    new = read_table(model, X, table.schema, y, w)
    assert new.target.tolist() == np.flatnonzero(new.kept).tolist() == [3, 4, 5]
    assert new.rows.sample_weight.tolist() == [1, 1 / 9, 4 / 9]


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_other_policies_drop_no_row_for_its_target(missing):
    model = Model(missing)
    table = learn_table(model, FRAME, [1, NAN, 3])
    assert table.kept is None
    assert read_table(model, FRAME, table.schema, [1, NAN, 3]).kept is None


def test_one_row_is_needed_and_is_enough():
    assert learn_table(Model(), FRAME[:1]).rows.count == 1
    assert refusal(learn_table, Model(), FRAME[:0]) == (
        "X needs at least one row and one column; got shape (0, 2)."
    )


@pytest.mark.parametrize("X", [np.eye(3), pd.DataFrame(np.eye(3))])
def test_only_names_that_are_text_are_noted_and_a_refit_forgets_them(X):
    model, _ = fitted(FRAME)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (2, ["g", "a"])
    learn_table(model, X)
    assert model.n_features_in_ == 3
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(("kind", "container"), [(Model, np.ndarray), (Weigher, Packed)])
def test_many_levels_stay_packed_only_for_those_that_take_it(kind, container):
    frame, model = pd.DataFrame({"g": [str(i) for i in range(60)] * 2}), kind()
    table = learn_table(model, frame)
    assert type(table.rows.X) is type(read_matrix(model, frame, table.schema)) is container


@pytest.mark.parametrize(("kind", "container"), [(Model, np.ndarray), (Weigher, Lazy)])
def test_only_a_weigher_leaves_large_rows_on_disk(tmp_path, monkeypatch, kind, container):
    monkeypatch.setattr(disk, "SMALL_BYTES", 0)
    np.save(tmp_path / "X.npy", [[1], [NAN]])
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert type(learn_table(kind("fill"), X).rows.X) is container


@pytest.mark.parametrize(
    ("count", "n_rows", "strings", "warns"),
    [
        (20, 20, [], False),
        (21, 21, [], True),
        (30, 60, [], False),
        (30, 59, [], True),
        (100, 999, ["g"], False),
        (101, 999, ["g"], True),
        (101, 999, ["a"], False),
    ],
)
def test_a_column_with_very_many_levels_gets_a_warning(count, n_rows, strings, warns):
    schema = Schema(["a", "g"], [None, Category.of({str(i): 1 for i in range(count)})])
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_of_many_levels(schema, n_rows, strings)
    message = (
        f"Column 'g' has {count} different labels, and each becomes a column. "
        "If it holds identifiers, dates or numbers, drop it or convert it."
    )
    assert [(w.category, str(w.message)) for w in caught] == [(ColumnWarning, message)] * warns


def test_declared_categories_may_have_many_levels_unless_the_rows_are_few():
    frame = pd.DataFrame({"g": [str(i) for i in range(101)] * 2})
    learn_table(Model(), frame.astype("category"))
    for suspect in frame, frame[:101].astype("category"):
        with pytest.warns(ColumnWarning, match="has 101 different labels"):
            learn_table(Model(), suspect)


@pytest.mark.parametrize(
    ("training", "header", "expected"),
    [
        (FRAME, Header(["y", "a", "z", "g"], True), ["g", "a"]),
        (np.eye(2), Header(["x1", "x0"], True), ["x0", "x1"]),
        (np.eye(2), Header(["q", "y", "p"], True), ["q", "p"]),
        (pd.DataFrame({"x0": [1], "x1": [1]}), Header(["x0", "x1"], False), ["x0", "x1"]),
        (pd.DataFrame(np.eye(2)), Header(["x0", "x1"], False), ["x0", "x1"]),
    ],
)
def test_columns_match_by_name_or_else_by_position(training, header, expected):
    model, schema = fitted(training)
    assert match_columns(model, schema.columns, header, ["y"]) == expected


@pytest.mark.parametrize("name", ["a", "z"])
def test_an_array_after_a_frame_gets_a_warning(name):
    model, schema = fitted(pd.DataFrame({name: [1.0]}))
    message = "^X does not have valid feature names, but Model was fitted with feature names$"
    with pytest.warns(ColumnWarning, match=message):
        assert match_columns(model, schema.columns, Header(["x0"], False)) == ["x0"]


def test_other_names_are_not_matched_by_position():
    model, schema = fitted(FRAME)
    message = refusal(match_columns, model, schema.columns, Header(["p", "q"], True))
    assert "The fitted Model" in message
    assert "'g'" in message


@pytest.mark.parametrize("width", [1, 3])
def test_an_array_must_have_the_training_width(width):
    model, schema = fitted(np.eye(2))
    assert refusal(read_matrix, model, np.eye(width), schema) == (
        f"X has {width} features, but Model is expecting 2 features as input."
    )


@pytest.mark.parametrize("with_schema", [True, False])
def test_a_frame_is_put_in_training_order_if_it_has_the_names(with_schema):
    model, schema = fitted(FRAME)
    schema = schema if with_schema else None
    assert in_training_order(model, FRAME.assign(z=1)[["z", "a", "g"]], schema).equals(FRAME)
    for X in np.eye(2), pd.DataFrame({"p": [1], "q": [2]}):
        assert in_training_order(model, X, schema) is X
    assert in_training_order(Model(), FRAME, None) is FRAME


def test_names_that_are_not_text_are_put_in_training_order_too():
    frame = pd.DataFrame({2021: [1.0, 2.0], 2020: [3.0, 5.0]})
    model, schema = fitted(frame)
    assert in_training_order(model, frame[[2020, 2021]], schema).equals(frame)


def test_a_fit_that_refuses_missing_values_learns_no_means_to_fill_them():
    assert fitted(FRAME, "error")[1].means is None


def test_rows_to_predict_for_are_filled_and_never_dropped():
    new = pd.DataFrame({"a": [NAN], "g": ["v"]})
    for missing in "drop", "fill":
        model, schema = fitted(FRAME, missing)
        assert read_matrix(model, new, schema).tolist() == [[0, 1, 3]]
    model, schema = fitted(FRAME)
    assert refusal(read_matrix, model, new, schema).startswith("X contains NaN in column 'a'")


def test_missing_values_are_filled_in_the_same_container():
    model, schema = fitted(FRAME.assign(b=7, h="k"), "fill")
    new = pd.DataFrame(
        {"g": ["u", None], "a": [NAN, 5], "b": [1, 2], "h": pd.Categorical(["k", "k"])}
    )
    filled = with_missing_filled(model, new, schema)
    assert filled.to_numpy().tolist() == [["u", 3, 1, "k"], ["(missing)", 5, 2, "k"]]
    assert filled["h"].dtype == "category"
    model, schema = fitted(np.array([[1.0], [3]]), "fill", Weigher)
    assert with_missing_filled(model, np.array([[NAN]]), schema).tolist() == [[2]]
    assert with_missing_filled(model, csr_array([[4.0]]), schema).toarray().tolist() == [[4]]


def test_by_default_y_is_for_training_alone_and_has_no_labels():
    role = YRole()
    assert (role.is_used, role.is_needed_to_weigh, role.can_be_a_column) == (True, False, True)
    assert role.labels(["a"]) == []


def test_training_data_reads_y_only_if_it_is_used():
    data = training_data(FRAME, [4, NAN, 5])
    assert data.keeps_row_values
    with data.encoded(Model("drop"), YRole()) as table:
        assert table.target.tolist() == [4, 5]
    with data.encoded(Model("drop"), IGNORED) as table:
        assert (table.target, table.rows.count) == (None, 3)


@pytest.mark.parametrize("has_names", [False, True])
def test_an_encoded_table_is_passed_on_with_its_columns(has_names):
    table, model = learn_table(Model(), FRAME), Model()
    data = AlreadyEncoded(table, has_names)
    assert data.checked(lambda: 5, {}) == 5
    with data.encoded(model, IGNORED) as found:
        assert found is table
    assert (model.n_features_in_, hasattr(model, "feature_names_in_")) == (2, has_names)


@pytest.mark.parametrize(
    ("role", "target"), [(None, None), (YRole(), None), (TREATMENT, [0, 1, 1])]
)
@pytest.mark.parametrize("streamed", [False, True])
def test_new_rows_have_y_only_if_it_is_needed_to_weigh(streamed, role, target):
    model, schema = fitted(FRAME, kind=Weigher)
    X, y = FRAME, [0, 1, 1]
    if streamed:
        pytest.importorskip("pyarrow")
        X, y = iter([FRAME.assign(t=y)]), "t"
    table = new_rows(model, schema, X, role, y)
    assert table.rows.X[:].tolist() == [[1, 0, 1], [0, 1, 2], [0, 1, 6]]
    assert (table.target if table.target is None else table.target[:].tolist()) == target


@pytest.mark.parametrize(
    ("role", "y", "names"),
    [(YRole(), "z", ["a"]), (IGNORED, "a", ["z"]), (IGNORED, [1, 2, 3], ["a", "z"])],
)
def test_the_column_that_y_names_is_no_feature(role, y, names):
    pytest.importorskip("pyarrow")
    model, batches = Weigher(), iter([pd.DataFrame({"a": [0.5, 3, 1], "z": [2.5, 1, 7]})])
    with training_data(batches, y).encoded(model, role):
        assert model.feature_names_in_.tolist() == names


def test_a_streamed_array_has_no_names():
    pytest.importorskip("pyarrow")
    model = Weigher()
    with training_data(Stream(np.eye(3))).encoded(model, IGNORED):
        assert (model.n_features_in_, hasattr(model, "feature_names_in_")) == (3, False)


@pytest.mark.parametrize(
    ("role", "message"),
    [
        (YRole(can_be_a_column=False), "Weigher takes an array or a frame, not files or batches."),
        (TREATMENT, "Weigher requires y to be passed, but the target y is None."),
    ],
)
def test_a_stream_must_be_able_to_give_y(role, message):
    assert refusal(training_data(Stream(np.eye(2))).encoded, Weigher(), role) == message
