import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import stablefit as sf
from stablefit._cli import main
from support import assert_close, correlated, run_python

X = correlated(300, 3).round(3)
HOSTILE = "<script>&\x1b[31m"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X, columns=["a", "b", HOSTILE]).map("{:.3f}".format)
    frame["id"] = [f"{i:05}" for i in range(300)]
    frame["note"] = [f' said "{i}",\tthen\nleft' for i in range(300)]
    frame.to_csv("in.csv", index=False)
    return frame


def run(command):
    return main(command.split())


@pytest.mark.parametrize("output", ["o.csv", "o.TSV", "o.csv.gz"])
def test_text_passes_through(frame, output, capsys):
    assert run(f"reweight in.csv -o {output}") == 0
    result = pd.read_csv(output, dtype=str, sep="\t" if "TSV" in output else ",")
    assert_close(result.pop("weight").astype(float), sf.Decorrelator().fit(X).weights_, 1e-12)
    pd.testing.assert_frame_equal(result, frame)
    shown = capsys.readouterr().out
    assert (
        "left out: an identifier" in shown and "Effective sample" in shown and "\x1b" not in shown
    )


def test_parquet_has_numbers_as_numbers(frame):
    assert run("reweight in.csv -o o.parquet --exclude a --weight-name w -q") == 0
    assert run("reweight o.parquet -o again.parquet --exclude a,w -q") == 0
    result = pq.read_table("again.parquet").to_pandas()
    assert np.array_equal(result["b"], X[:, 1]) and result[["a", "id"]].equals(frame[["a", "id"]])
    assert np.array_equal(result["w"], result["weight"])


def test_parquet_keeps_labels_that_look_like_numbers(frame):
    extra = {"version": ["1.1", "1.10"] * 150, "tel": "+4477", "item_id": "1E5"}
    frame.assign(**extra).to_csv("in.csv", index=False)
    assert run("reweight in.csv -o o.parquet --categorical version -q") == 0
    assert pd.read_parquet("o.parquet").loc[1, list(extra)].tolist() == ["1.10", "+4477", "1E5"]
    frame.set_index("id").to_parquet("in.parquet")
    assert run("reweight in.parquet -o o.parquet -q") == 0
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet").iloc[:, :-1], frame.set_index("id"))


def test_weights_alone_and_existing_weights(frame):
    base = np.arange(300) % 4
    frame.assign(old=base).to_csv("in.csv", index=False)
    options = "--sample-weight old --method linear --min-ess 0.8 --max-weight 1.5"
    weigher = sf.Decorrelator(features="linear", min_ess=0.8, max_weight=1.5)
    expected = base * weigher.fit(X, sample_weight=base).weights_
    assert run(f"reweight in.csv -o o.npy {options}") == 0
    assert_close(np.load("o.npy"), expected, 1e-9)
    for extra, name, last in [("--id id", "id", "00299"), ("", "row", "299")]:
        assert run(f"reweight in.csv -o o.csv --weights-only {extra} {options}") == 0
        result = pd.read_csv("o.csv", dtype={name: str})
        assert list(result) == [name, "weight"] and result[name].iloc[-1] == last
        assert_close(result["weight"], expected, 1e-9)


def test_reports_and_apply(frame, tmp_path):
    assert run("reweight in.csv -o o.npy --report r.json --report r.html --save w.sf") == 0
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["ess"] == sf.load("w.sf").ess_ and report["columns"]["a"] == "number"
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;&amp;" in page and "<script" not in page and "http:" not in page
    assert page.count('src="data:image/png') == page.count("src=") == 3
    frame[::-1][frame.columns[::-1]].to_csv("new.csv", index=False, sep=";")
    assert run("apply w.sf new.csv -o new.npy") == 0
    assert_close(np.load("new.npy")[::-1], np.load("o.npy"), 1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o in.csv", "is also an input"),
        ("-o o.csv --save in.csv", "is also an input"),
        ("-o o.csv --save o.csv", "two outputs"),
        ("-o o.xlsx", "must end in"),
        ("-o absent/o.csv", "folder does not exist"),
        ("-o o.csv --weight-name a", "--weight-name"),
        ("-o o.csv --report r.txt", "--report must end"),
        ("-o o.csv --min-ess 50", "min_ess must be"),
        ("-o o.csv --columns a z", "--columns names 'z'"),
        ("-o o.csv --method balance", "needs --by"),
        ("-o o.csv --n-frequencies 3", "has no --n-frequencies"),
        ("absent.csv -o o.csv", "absent.csv does not exist"),
        (". -o o.csv", "inside the input folder"),
    ],
)
def test_errors_change_nothing(frame, tmp_path, capsys, arguments, message):
    before = (tmp_path / "in.csv").read_bytes()
    assert run(f"reweight in.csv {arguments}") == 1
    assert message in capsys.readouterr().err
    assert [p.name for p in tmp_path.iterdir()] == ["in.csv"]
    assert (tmp_path / "in.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", 1),
    ],
    ids=["kill", "full disk"],
)
def test_a_failed_write_leaves_the_old_output(frame, tmp_path, fault, code):
    (tmp_path / "o.csv").write_text("old")
    result = run_python(f"""
import os, resource, sys
from stablefit._cli import main
from stablefit._io import write
lines = write._lines
def failing(batch, *layout):
    if len(batch) > 1:
        {fault}
    return lines(batch, *layout)
write._lines = failing
sys.exit(main("reweight in.csv -o o.csv".split()))
""")
    assert result.returncode == code and (code < 0 or "Cannot write o.csv" in result.stderr)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["in.csv", "o.csv"]
    assert (tmp_path / "o.csv").read_text() == "old"


def test_text_that_a_spreadsheet_would_run(frame, capsys):
    cells = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1", "-5", "+1.5e3", "-", "plain"]
    frame.assign(**{"=name": cells * 30}).to_csv("in.csv", index=False)
    assert run("reweight in.csv -o o.csv -q --keep -") == 0
    assert "'=name', which a spreadsheet would run" in capsys.readouterr().err
    assert pd.read_csv("o.csv")["=name"][:10].tolist() == cells
    assert run("reweight in.csv -o o.csv -q --keep - --escape-formulas --exclude id note") == 0
    assert capsys.readouterr().err == ""
    result = pd.read_csv("o.csv", dtype=str)
    assert result["'=name"][:10].tolist() == ["'" + cell for cell in cells[:6]] + cells[6:]
    assert result["a"].tolist() == frame["a"].tolist()


def test_an_ascii_locale(frame, tmp_path):
    frame.rename(columns={"a": "größe", "b": "höhe"}).to_csv("städte.csv", index=False)
    arguments = [
        "reweight",
        "städte.csv",
        "-o",
        "größen.csv",
        "--exclude",
        "höhe",
        "--report",
        "r.html",
    ]
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "stablefit", *arguments]
    result = subprocess.run(command, env=os.environ | locale, capture_output=True, timeout=300)
    assert result.returncode == 0 and rb"h\xf6he" in result.stdout
    expected = sf.Decorrelator().fit(X[:, [0, 2]]).weights_
    assert_close(pd.read_csv("größen.csv")["weight"], expected, 1e-12)
    assert "größe" in (tmp_path / "r.html").read_text("utf-8")


def test_letters_that_the_figures_font_lacks_give_no_warning(frame, tmp_path, capsys):
    frame[["a", "b"]].rename(columns={"a": "価格"}).to_csv("in.csv", index=False)
    assert run("reweight in.csv -o o.npy -q --report r.html") == 0
    assert capsys.readouterr().err == ""
    assert "価格" in (tmp_path / "r.html").read_text("utf-8")
