"""Which columns are used, and the rows that a reader makes of them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from files.direct.sources import on_ranks, refused, survey_of
from files.encoded import table_of
from stablefit._io import choose
from stablefit._io.reader import Reader
from stablefit.exceptions import ColumnWarning

X = [0.5, 1.5, 4.0, 2.5]
DROP = " Use missing='drop' to leave such rows out of the fit, or leave the column out."


@pytest.fixture
def csv(tmp_path):
    def csv(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return csv


def plan_of(table, target=None, weight=None, label=None, **options):
    return choose.plan_fit(survey_of([pa.table(table)], **options), target, weight, label)


@pytest.mark.parametrize("name", ["id", "user_id", "userId", "ID_x", "zip code", "Unnamed: 0", "#"])
def test_an_identifier_is_left_out_unless_it_is_asked_for(name):
    columns = {name: [7.0, 3.0, 12.0, 9.0], "paid": X}
    assert plan_of(columns).roles == {
        name: "left out: an identifier or a code, by its name",
        "paid": "number",
    }
    assert plan_of(columns, columns=[name]).features == (name,)
    assert plan_of(columns, categorical=[name]).roles[name] == "category, 4 levels"


def test_each_column_has_its_role_and_reason():
    columns = dict.fromkeys("abcdywg", (1, 2, 2, 5))
    plan = plan_of(columns, "y", "w", "g", columns="a", categorical=["b", "y"], exclude=["c", "g"])
    assert plan.features == ("a", "b", "g")
    assert [(column.role, column.reason) for column in plan.columns] == [
        ("number", "named in columns"),
        ("category, 3 levels", "named in categorical"),
        ("left out: excluded", "excluded"),
        ("left out: not chosen", "not chosen"),
        ("y (category, 3 levels)", "named as y"),
        ("existing weights (number)", "named as sample_weight"),
        ("category, 3 levels", "it groups the rows"),
    ]


def test_a_frames_index_is_left_out_and_its_categories_are_kept(tmp_path):
    codes = pd.Categorical([1, 2, 1, 2])
    pd.DataFrame({"i": codes, "c": codes, "x": X}).set_index("i").to_parquet(tmp_path / "t.pq")
    assert choose.plan_fit(survey_of(tmp_path), None, None).roles == {
        "c": "category, 2 levels",
        "x": "number",
        "i": "left out: a data frame's index",
    }
    assert choose.plan_fit(survey_of(tmp_path, columns="i"), None, None).features == ("i",)
    assert choose.plan_fit(survey_of(tmp_path, categorical="i"), None, None)["i"].is_category


def test_typed_strings_are_parsed_if_they_must_be_numbers_or_look_so():
    plan = plan_of({"a": list(map(str, X)), "c": list("1212"), "w": list("1212")}, weight="w")
    assert [(column.treatment, column.from_text) for column in plan.columns] == [
        ("number", True),
        ("category, 2 levels", False),
        ("number", True),
    ]


def test_missing_spellings_are_not_levels():
    assert plan_of({"c": ["a", "b", "?!", "a"]}, na_values="?!")["c"].n_levels == 2


def test_with_no_feature_the_first_five_reasons_are_given():
    reasons = "; ".join(f"'{name}' is left out: excluded" for name in "abcde")
    with refused(f"There is no column to work on: {reasons}."):
        plan_of(dict.fromkeys("abcdef", X), exclude=list("abcdef"))
    with refused("The input has no rows, or only missing values."):
        plan_of({"a": [None], "b": [None]})
    for other in ({"id": [1]}, {"b": [20240101]}, {"b": [10**15]}):
        with pytest.raises(ValueError, match="to work on: 'a' is left out: empty; "):
            plan_of({"a": [None], **other})


@pytest.mark.parametrize("asker", ["columns", "categorical"])
def test_a_named_column_that_cannot_be_used_is_an_error(asker):
    with refused(
        "Column 'a' cannot be used as it is: type list. Convert it to numbers, leave it out, or "
        "name it in categorical."
    ):
        plan_of({"a": [[1], [2]]}, **{asker: "a"})


def test_the_target_and_weights_must_be_names_of_columns():
    with refused("With files or batches, y must be a column's name."):
        choose.check_extras(["a"], [1, 2], None)
    with refused("sample_weight names 'w', which is not a column. The columns are 'a'."):
        choose.check_extras(["a"], "a", "w")


def test_doubts_are_raised_once_and_only_for_columns_in_use(csv):
    path = csv("a,c,t\n1.1,p,u\n1.10,P,U\n2.1,p,v\n1.1,p,w\n")
    with pytest.warns(ColumnWarning) as caught:
        on_ranks(2, lambda comm: choose.plan_fit(survey_of(path, comm), None, None))
    assert [str(each.message) for each in caught if each.category is ColumnWarning] == [
        "Column 't' is left out: identifiers or free text, with 4 different values. To use one, "
        "name it in columns or categorical. To leave a column out with no warning, name it in "
        "exclude.",
        "Column 'a' has values such as '1.10', which may be labels. It is now 'number'. If they "
        "are, name it in categorical.",
        "Column 'c' has both 'P' and 'p'. They count as different levels.",
    ]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "has a missing value in {}." + DROP),
        ("N/A", "has a missing value ('N/A') in {}." + DROP),
        (
            "NA",
            "has a missing value ('NA') in {}. If it is a real label, name it in keep_values."
            + DROP,
        ),
        ("inf", "has 'inf' in {}. Correct it, or add it to na_values to count it as missing."),
        ("-1", "is negative in {}."),
    ],
)
def test_a_refused_value_is_shown_with_its_row(csv, cell, message):
    path = csv(f"a,w\n1.5,1\n2.5,2\n0.5,{cell}\n7.5,1\n")
    with refused("Column 'w' " + message.format(f"data row 3 of {path}")):
        table_of(path, sample_weight="w")


def test_a_typed_missing_value_has_no_spelling():
    with pytest.raises(ValueError, match=r"a missing value in data row 2 of the batches\. Use"):
        table_of([pa.table({"a": [0.5, np.nan]})])


@pytest.mark.parametrize(
    ("weights", "expected"),
    [([1, 2, 0, 8], [0.125, 0.25, 0, 1]), ([0.5, 0.25, 0, 0], [1, 0.5, 0, 0]), ([0] * 4, [0] * 4)],
)
def test_existing_weights_are_relative_to_the_largest(weights, expected):
    schema = table_of([pa.table({"a": X})]).schema
    survey = survey_of([pa.table({"a": X, "w": weights})])
    plan = choose.plan_new_rows(survey, schema, ["a"], None, False, "w")
    rows = Reader(survey.source, plan).new_rows(schema).rows
    assert np.asarray(rows.sample_weight[:]).tolist() == expected


def test_training_weights_cannot_all_be_zero():
    with refused("Column 'w' is zero in every row."):
        table_of([pa.table({"a": X, "w": [0] * 4})], sample_weight="w")


@pytest.mark.parametrize(("is_labels", "role"), [(True, "category, 2 levels"), (False, "number")])
def test_new_rows_keep_the_levels_of_the_fit(is_labels, role):
    schema = table_of([pa.table({"a": X, "c": list("pqrp")})]).schema
    survey = survey_of([pa.table({"a": [1, 2], "c": ["p", "p"], "y": [0, 1]})])
    plan = choose.plan_new_rows(survey, schema, ["a", "c"], "y", is_labels, None)
    assert plan.roles == {"a": "number", "c": "category, 3 levels", "y": f"y ({role})"}


@pytest.mark.parametrize("values", [[2.0, None, 5.0], [2.0, 3.0, 5.0]])
def test_one_column_keeps_a_value_for_each_row(values):
    survey = survey_of([pa.table({"a": X[:3], "v": values})], missing="drop")
    outcome = Reader(survey.source, choose.plan_outcome(survey, "v")).numbers()
    np.testing.assert_array_equal(outcome, np.array(values, float))
    weights = Reader(survey.source, choose.plan_weights(survey, "v")).weights()
    np.testing.assert_array_equal(weights, [value or 0 for value in values])
