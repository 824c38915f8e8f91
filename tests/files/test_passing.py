"""Cells that only pass through come out as they went in."""

import csv
import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import stablefit as sf
from files.encoded import matrix_of

A, B = np.random.default_rng(0).normal(size=(2, 12)).tolist()


def written(source, path, **options):
    """The output's columns, after a fit that uses `a` and `b` unless the options say otherwise."""
    stream = sf.Stream(source, **{"columns": ["a", "b"]} | options)
    with stream.writing(path) as write:
        write(sf.Decorrelator(min_ess=1).fit(stream).weights_)
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pydict()
    with open(path, newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def csv_with(tmp_path, cells):
    rows = zip(A, B, cells * (12 // len(cells)), strict=True)
    with open(tmp_path / "t.csv", "w", newline="") as file:
        csv.writer(file).writerows([("a", "b", "c"), *rows])
    return tmp_path / "t.csv"


@pytest.mark.parametrize("output", ["o.parquet", "o.csv"])
@pytest.mark.parametrize(
    "cells",
    [
        ["008.45", "250.00", "250.0"],
        ["250.00", "401.90"],
        ["250", "250.0"],
        ["1.10", "1.2"],
        ["007", "8"],
        ["+1", "2"],
        ["1e3", "2.5"],
        ["0x10", "3"],
        [" 4", "5"],
        ["4", "NA", "-", ""],
        ["9223372036854775808", "1"],
        ["9007199254740993", "0.5"],
        ["0.12345678901234567890"],
        ["2020-01-02", "2/1/2020"],
        ["TRUE", "false"],
    ],
    ids=" ".join,
)
def test_text_that_numbers_would_alter_stays_text(tmp_path, cells, output):
    columns = written(csv_with(tmp_path, cells), tmp_path / output)
    assert columns["c"][: len(cells)] == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9007199254740993", "-4", ""], [9007199254740993, -4, None]),
        (["3", "2.5"], [3.0, 2.5]),
        (["3.0", "1e-05", "0.30000000000000004"], [3.0, 1e-5, 0.1 + 0.2]),
    ],
)
def test_text_that_numbers_print_as_becomes_numbers(tmp_path, cells, expected):
    columns = written(csv_with(tmp_path, cells), tmp_path / "o.parquet")
    assert repr(columns["c"][: len(cells)]) == repr(expected)
    assert columns["a"] == A


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.50", "NA", " 2"], {}, [1.5, None, 2]),
        (["1.234", "2"], {"decimal": ",", "columns": ["c"]}, ["1.234", "2"]),
        (["1.5", "2.5"], {"categorical": "c"}, ["1.5", "2.5"]),
        (["007", "8"], {}, ["007", "8"]),
        (["5%", "7%"], {}, ["5%", "7%"]),
    ],
)
def test_a_column_in_use_is_numbers_if_it_is_plainly_so(tmp_path, cells, options, expected):
    options = {"columns": ["a", "c"], "missing": "fill"} | options
    columns = written(csv_with(tmp_path, cells), tmp_path / "o.parquet", **options)
    assert columns["c"][: len(cells)] == expected


@pytest.mark.parametrize("output", ["o.parquet", "o.csv"])
@pytest.mark.parametrize("part", ["t.csv", "t.parquet"])
@pytest.mark.parametrize(
    ("values", "used_as"),
    [
        (["1.1", "1.10"], [[1, 0], [0, 1]]),
        (["007", "8"], [[1, 0], [0, 1]]),
        (["1.0", "2.50"], [[1], [2.5]]),
    ],
)
def test_partition_values_stay_as_they_were(tmp_path, values, used_as, part, output):
    for value in values:
        (folder := tmp_path / "t" / f"v={value}").mkdir(parents=True)
        if part == "t.csv":
            (folder / part).write_text("a\n" + "\n".join(map(str, A)))
        else:
            parquet.write_table(pa.table({"a": A}), folder / part)
    assert written(tmp_path / "t", tmp_path / output, columns=None)["v"][::12] == values
    assert matrix_of(tmp_path / "t")[::12, 1:].tolist() == used_as


def json_with(tmp_path, cells):
    rows = zip(A, B, cells * (12 // len(cells)), strict=True)
    lines = (json.dumps(dict(zip("abc", row, strict=True))) for row in rows)
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    return tmp_path / "t.jsonl"


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "250.00", "", None],
        ["2020-01-02", "20200102", "NA"],
        [2**63 + 1, 1],
        [{"at": "2020-01-02T03:04:05+02:00", "seen": ["2020-01-02"]}],
    ],
    ids=str,
)
def test_json_cells_keep_their_values(tmp_path, cells):
    assert written(json_with(tmp_path, cells), tmp_path / "o.parquet")["c"][: len(cells)] == cells


@pytest.mark.parametrize("output", ["o.parquet", "o.csv"])
@pytest.mark.parametrize(
    "cells", [[10**25 + 1, 1], [-(2**63) - 1], [2**53 + 1, 0.5], [{"key": [2**64 + 1]}]], ids=str
)
def test_json_numbers_that_no_type_holds_become_their_text(tmp_path, cells, output):
    columns = written(json_with(tmp_path, cells), tmp_path / output)
    assert columns["c"][: len(cells)] == list(map(json.dumps, cells))


def test_typed_cells_keep_their_values(tmp_path):
    extra = {
        "code": ["007", "", None],
        "key": [2**62 + 1, -1, None],
        "price": [Decimal("250.00"), Decimal("8.45"), None],
        "day": [date(2020, 1, 2), date(9999, 12, 31), None],
        "at": [datetime(2020, 1, 2, 3, 4, 5, 6), None, None],
    }
    table = pa.table({"a": A, "b": B} | {name: cells * 4 for name, cells in extra.items()})
    parquet.write_table(table, tmp_path / "t.parquet")
    columns = written(tmp_path / "t.parquet", tmp_path / "o.parquet")
    assert {name: columns[name][:3] for name in extra} == extra
    written(tmp_path / "t.parquet", tmp_path / "o.csv")
    lines = (tmp_path / "o.csv").read_text().splitlines()[1:4]
    assert [line.split(",")[2:-1] for line in lines] == [
        ["007", str(2**62 + 1), "250.00", "2020-01-02", "2020-01-02 03:04:05.000006"],
        ['""', "-1", "8.45", "9999-12-31", ""],
        [""] * 5,
    ]


def test_empty_cells_of_text_gain_no_quotes(tmp_path):
    written(csv_with(tmp_path, ["", "x"]), tmp_path / "o.csv")
    assert '"' not in (tmp_path / "o.csv").read_text()
