"""Which values count as missing, and whose missing values drop a row."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import stablefit as sf
from files.encoded import assert_reads, table_of
from stablefit._cli import main
from support import assert_close, study

STUDY = study()
NINTH = STUDY.index % 9 == 0


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("cell", "code", "others"),
    [
        ("-999,900", "-999,9", "0,5"),
        ("-999,9", "-999,900", "0,5"),
        ("-999,9", "-999.9", "0,5"),
        ("-999.90", "-999,9", "0.5"),
        ("-9999,0", "-9.999", "0,5"),
        ("-9999", "-9,999", "0.5"),
        ("-9.999e2", "-999.9", "0.5"),
        ("-999", "−999", "0.5"),
        ("999.0%", "999%", "50%"),
    ],
)
def test_a_code_is_missing_in_any_spelling(tmp_path, cell, code, others):
    (tmp_path / "t.csv").write_text(f"a;b\n{others};1\n{cell};2\n{others};7\n", "utf-8")
    assert_reads("t.csv", np.array([[0.5, 1], [0.5, 7]]), na_values=code, missing="drop")


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64(), pa.decimal128(9, 3)], ids=str)
def test_a_code_is_missing_in_typed_rows_and_in_new_ones(kind):
    cells = np.where(NINTH, "-999.9", STUDY["x"].map("{:.3f}".format))
    table = pa.table({"x": pa.array(cells).cast(kind), "z": STUDY["z"]})
    weigher = sf.Decorrelator().fit(sf.Stream(table, na_values="-999,9", missing="drop"))
    assert np.array_equal(weigher.weights_ == 0, NINTH)
    assert_close(weigher.weigh(table), weigher.weights_, 1e-6)


@pytest.mark.parametrize("values", [[1, -99, 2], [1.0, -99.0, 2.0], ["1", "-99.00", "2"]])
def test_a_code_is_missing_in_a_category(values):
    options = {"categorical": "c", "na_values": "-99,0", "missing": "drop"}
    stream = sf.Stream([pa.table({"c": values})], **options)
    assert table_of(stream).schema.names == ["c=1", "c=2"]
    assert stream.roles_ == {"c": "category, 2 levels"}


def test_a_label_with_a_leading_zero_is_not_that_number():
    rows = [pa.table({"c": ["099", "99", "7"]})]
    assert table_of(rows, na_values="99", missing="drop").schema.names == ["c=099", "c=7"]


def test_dropping_covers_the_outcome(capsys):
    STUDY.assign(y=STUDY["y"].mask(NINTH)).to_csv("in.csv", index=False)
    whole = STUDY[~NINTH]
    balancer = sf.ConfounderBalancer().fit(whole[["x", "z"]], whole["t"])
    expected = balancer.estimate(whole["y"])
    command = "reweight in.csv -o o.npy --method balance --by t --outcome y --json --missing"
    assert main([*command.split(), "drop"]) == 0
    found = json.loads(capsys.readouterr().out)["estimate"]
    assert found["interval"] == pytest.approx(expected.interval, 1e-6)
    assert_close(np.load("o.npy")[~NINTH], balancer.weights_, 1e-6)
    assert not np.load("o.npy")[NINTH].any()
    assert main([*command.split(), "fill"]) == 1
    assert "NaN in row 0, which has weight" in capsys.readouterr().err

    stream = sf.Stream("in.csv", outcome="y", missing="drop")
    sf.ConfounderBalancer().fit(stream, "t").save("w.sf")
    loaded = sf.load("w.sf")
    assert loaded.estimate("y", X="in.csv").interval == pytest.approx(expected.interval, 1e-6)
    assert loaded.weigh("in.csv").all()  # new rows need no outcome


def test_an_outcome_is_one_column(capsys):
    STUDY.to_csv("in.csv", index=False)
    command = "reweight in.csv -o o.npy --method balance --by t --outcome y,z"
    assert main(command.split()) == 1
    assert "--outcome takes one column; got 'y,z'" in capsys.readouterr().err


@pytest.mark.parametrize("container", [lambda rows: rows, sf.Stream, lambda rows: iter([rows])])
def test_dropping_spares_the_columns_that_a_target_does_not_name(container):
    third = STUDY.index % 3 == 1
    sex = pd.Series(np.where(STUDY["x"] > 0.5, "f", "m"))
    rows = pd.DataFrame({"d": STUDY["z"].mask(third), "e": sex.mask(third), "sex": sex.mask(NINTH)})
    balancer = sf.TargetBalancer(missing="drop")
    balancer.fit(container(rows), target={"sex": {"f": 0.5, "m": 0.5}}).save("w.sf")
    expected = np.where(NINTH, 0, 0.5 / sex.map(sex[~NINTH].value_counts(normalize=True)))
    assert_close(balancer.weights_, expected, 1e-6)
    assert_close(sf.load("w.sf").weigh(container(rows)), expected, 1e-6)
    both = balancer.fit(container(rows), target={"sex": {"f": 0.5}, "d": 0.1})
    assert np.array_equal(both.weights_ == 0, NINTH | third)


def test_a_target_may_name_an_arrays_columns_by_position():
    X = STUDY[["x", "z"]].assign(x=STUDY["x"].mask(NINTH)).to_numpy()
    weights = sf.TargetBalancer(missing="drop").fit(X, target={1: 0.1}).weights_
    assert_close(weights, sf.TargetBalancer().fit(X[:, 1:], target={0: 0.1}).weights_, 1e-6)


def test_dropping_spares_a_y_that_the_weigher_ignores():
    stream = sf.Stream(STUDY.assign(y=STUDY["y"].mask(NINTH)), missing="drop")
    expected = sf.Decorrelator().fit(STUDY.drop(columns="y")).weights_
    assert_close(sf.Decorrelator().fit(stream, "y").weights_, expected, 1e-6)
