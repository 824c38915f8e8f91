"""A ColumnPlan is decided apart from reading, and the reader follows whichever it is given."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from files.encoded import table_of
from stablefit._io import choose
from stablefit._io.plan import MissingValues
from stablefit._io.reader import Reader
from stablefit._io.survey import Survey
from stablefit._io.text.guess import Guess

TEXT = """\
id;size;rate;town;zone;price;w;note
1;1.234;0,5;NA;1;3;2;a
2;2.500;1,5;EU;2;1;1;b
3;999;x;NA;1;4;4;c
4;1.000;2,5;EU;2;9;1;d
"""
OPTIONS = {
    "exclude": "note",
    "categorical": "zone",
    "missing": "drop",
    "na_values": "x",
    "keep_values": "NA",
}


@pytest.fixture
def survey_of(tmp_path):
    def survey_of(content, fitted=None, **options):
        (tmp_path / "t.csv").write_text(content)
        stream = sf.Stream(tmp_path / "t.csv", **options)
        return Survey(stream._open(stream._comm), stream, fitted)

    return survey_of


def test_a_plan_is_a_value(survey_of):
    plan, again = (choose.plan_fit(survey_of(TEXT, **OPTIONS), "price", "w") for _ in range(2))
    assert plan == again and hash(plan) == hash(again)
    assert plan != choose.plan_fit(survey_of(TEXT, **OPTIONS), "price", None)
    assert (plan.features, plan.target, plan.weight) == (
        ("size", "rate", "town", "zone"),
        "price",
        "w",
    )
    assert plan.missing == MissingValues("drop", ("x",), ("NA",))
    with pytest.raises(FrozenInstanceError):
        plan.target = "size"


def test_a_plan_prints_each_use_and_its_reason(survey_of):
    plan = choose.plan_fit(survey_of(TEXT, **OPTIONS), "price", "w")
    assert [" ".join(line.split()) for line in str(plan).splitlines()] == [
        "Missing values: drop",
        "Also missing: 'x'",
        "Not missing: 'NA'",
        "",
        "Column used as why",
        "id left out an identifier or a code, by its name",
        "size number, decimal comma by its values",
        "rate number, decimal comma by its values",
        "town category, 2 levels by its values",
        "zone category, 2 levels named in categorical",
        "price y (number) named as y",
        "w existing weights (number) named as sample_weight",
        "note left out excluded",
    ]


def test_roles_are_those_of_the_fit_even_after_writing(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT)
    stream = sf.Stream(tmp_path / "t.csv", **OPTIONS)
    weights = sf.Decorrelator(min_ess=1).fit(stream, "price").weights_
    with stream.writing(tmp_path / "o.npy", sample_weight="w") as write:
        summary = write(weights)
    assert np.load(tmp_path / "o.npy") == pytest.approx([2, 1, 0, 1])
    roles = {
        "id": "left out: an identifier or a code, by its name",
        "size": "number, decimal comma",
        "rate": "number, decimal comma",
        "town": "category, 2 levels",
        "zone": "category, 2 levels",
        "price": "y (number)",
        "w": "number",
        "note": "left out: excluded",
    }
    assert stream.roles_ == summary.roles == roles


def test_the_reader_follows_the_plan_that_it_is_given(survey_of):
    survey = survey_of(TEXT, **OPTIONS)
    plan = replace(choose.plan_fit(survey, None, None), features=("rate", "size"))
    table = Reader(survey.source, plan).training_rows()
    assert table.rows.X[:].tolist() == [[0.5, 1234], [1.5, 2500], [2.5, 1000]]
    assert table.kept.tolist() == [True, True, False, True]

    with_a_point = replace(plan["size"], holds=Guess("number", "."))
    plan = replace(
        plan,
        columns=(with_a_point, plan["rate"]),
        missing=replace(plan.missing, policy="fill"),
    )
    table = Reader(survey.source, plan).training_rows()
    assert table.rows.X[:].tolist() == [[0.5, 1.234], [1.5, 2.5], [1.5, 999], [2.5, 1]]


def test_the_plan_for_new_rows_comes_from_the_fit(survey_of):
    survey = survey_of(TEXT, **OPTIONS)
    schema = table_of(survey.options, "price", "w").schema
    assert schema.reading.decimals == {"size": ",", "rate": ","}
    assert schema.reading.weight_column == "w"

    # Alone, this file would have a decimal point, a numeric zone, a missing town and a bad rate.
    new = "zone,town,rate,size,other\n2,NA,7,1.500,1\n1,EU,x,2.000,5\n1,EU,3,3.250,2\n"
    survey = survey_of(new, schema.reading, missing="drop")
    plan = choose.plan_new_rows(survey, schema, schema.columns, None, False, None)
    assert plan.missing == MissingValues("drop", ("x",), ("NA",))
    assert (plan["zone"].reason, plan["other"].role) == ("as in the fit", "left out: not chosen")
    rows = Reader(survey.source, plan).new_rows(schema).rows
    assert rows.X[:].tolist() == [[1500, 7, 0, 1, 0, 1], [3250, 3, 1, 0, 1, 0]]


def test_a_fitted_level_is_never_a_missing_value(survey_of):
    survey = survey_of("town,size\nNA,1.5\nEU,2\n")
    frame = pd.DataFrame({"town": ["EU", "NA", "NA"], "size": [1.5, 2, 4]})
    schema = table_of(frame).schema
    plan = choose.plan_new_rows(survey, schema, schema.columns, None, False, None)
    rows = Reader(survey.source, plan).new_rows(schema).rows
    assert rows.X[:].tolist() == [[0, 1, 1.5], [1, 0, 2]]
