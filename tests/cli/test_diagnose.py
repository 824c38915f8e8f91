import json
from pathlib import Path

import pytest

import stablefit as sf
from planted import echo, sites, wages
from stablefit._cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = wages(1000)
    frame = X.assign(**{"<echo>": echo(y)}, pay=y, id=range(1000))
    frame.to_csv("t.csv", index=False, sep=";", decimal=",")
    return frame


def test_json_keeps_every_field_of_version_1(table, capsys):
    saved = json.loads((Path(__file__).parents[1] / "samples/diagnosis-1.json").read_text())
    main(["diagnose", "t.csv", "--target", "pay", "--json"])
    content = json.loads(capsys.readouterr().out)
    assert (content["format"], content["version"]) == (saved["format"], saved["version"])
    for old, new in [(saved, content), (saved["columns"]["<echo>"], content["columns"]["<echo>"])]:
        assert {k: type(v) for k, v in old.items()}.items() <= {
            k: type(v) for k, v in new.items()
        }.items()


def test_text_json_and_html_agree_with_python(table, capsys, tmp_path):
    expected = sf.diagnose(table.drop(columns=["pay", "id"]), table["pay"])
    assert (
        main(["diagnose", "t.csv", "--target", "pay", "--report", "r.html", "--report", "r.json"])
        == 0
    )
    text = capsys.readouterr().out
    assert str(expected) in text and "'id' is left out" in text
    main(["diagnose", "t.csv", "--target", "pay", "--json"])
    content = json.loads(capsys.readouterr().out)
    assert content == json.loads((tmp_path / "r.json").read_text())
    assert content["unstable"] == ["<echo>"] and content["version"] == 1
    assert content["columns"]["<echo>"]["cost"] == pytest.approx(expected.cost)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;echo&gt;" in page and "<echo>" not in page and "data:image/png" in page


@pytest.mark.parametrize("extra", [[], ["--columns", "a,b,flag"], ["--task", "regression"]])
def test_environments_are_a_column(tmp_path, capsys, extra):
    X, y, site = sites()
    X.assign(site_id=site + 2001, y=y).to_parquet(tmp_path / "t.parquet")
    main(
        [
            "diagnose",
            str(tmp_path / "t.parquet"),
            "--target",
            "y",
            "--environments",
            "site_id",
            "--json",
            *extra,
        ]
    )
    content = json.loads(capsys.readouterr().out)
    assert content["unstable"] == ["flag"] and content["environments"] == ["2001", "2002", "2003"]
    expected = sf.diagnose(X, y, site).columns["a"].effects[0]
    assert content["columns"]["a"]["effects"]["2001"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target pya", "--target names 'pya'"),
        ("--target pay --environments twon", "Did you mean 'town'"),
        ("--target pay --environments pay", "column of its own"),
        ("--target pay --environments savings", "environments"),
        ("--target town --task regression", "y"),
        ("--target pay --report r.txt", "must end in"),
        ("--target pay --columns town --environments town", "no column"),
    ],
)
def test_bad_requests_name_their_cause(table, capsys, flags, message):
    assert main(["diagnose", "t.csv", *flags.split()]) == 1
    assert message in capsys.readouterr().err
