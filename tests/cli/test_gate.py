import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from stablefit._cli import apply, main

pytestmark = pytest.mark.filterwarnings("always::stablefit.exceptions.DriftWarning")


def rows(seed, link=0.7):
    X = np.random.default_rng(seed).standard_normal((2000, 3))
    X[:, 1] += link * X[:, 0]
    return pd.DataFrame(X, columns=["a", "b", "<c>"])


@pytest.fixture(autouse=True)
def weigher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted = sf.Decorrelator().fit(rows(0))
    fitted.save("w.sf")
    return fitted


def run(table, options):
    table.to_csv("day.csv", index=False)
    return main(f"apply w.sf day.csv -o out.npy {options}".split())


def test_an_ordinary_day_passes(weigher, capsys):
    assert run(rows(1), "--fail-on-drift") == 0
    assert np.load("out.npy") == pytest.approx(weigher.weigh(rows(1)))
    shown = capsys.readouterr()
    assert "No sign of drift." in shown.out and shown.err == ""


def test_a_failed_gate_keeps_the_older_output_and_writes_the_reports(capsys):
    Path("out.npy").write_text("older")
    assert run(rows(1, link=-0.7), "--fail-on-drift --report r.json --report r.html -q") == 3
    assert Path("out.npy").read_text() == "older"
    shown, report = capsys.readouterr(), json.loads(Path("r.json").read_text())
    assert "the weights no longer work" in shown.err and "no rows were written" in shown.err
    assert (report["output"], report["n_rows_written"], report["n_rows"]) == (None, 0, 2000)
    assert "leave 'a' and 'b' correlated" in report["failures"][0]
    page = Path("r.html").read_text("utf-8")
    assert page.count("<img") == 4 and "The gate failed" in page and "<c>" not in page


def test_without_the_flag_a_failure_is_only_a_warning(capsys):
    assert run(rows(1, link=-0.7), "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["failures"] and report["n_rows_written"] == len(np.load("out.npy")) == 2000
    released = "format version method columns output n_rows_written ess fitted_ess mean_weight"
    released += " shifts correlation fitted_correlation problems"
    assert set(released.split()) < set(report) and report["version"] == 1


@pytest.mark.parametrize(
    ("table", "option", "default", "then"),
    [
        (rows(1) + np.array([0, 0, 1]), "--max-shift 0.8", 0, 3),
        (rows(1, link=0.38), "--max-correlation 0.15", 0, 3),
        (rows(1, link=-0.7), "--max-correlation 2", 3, 0),
        (rows(1) * [1, 1, 0], "--min-variance-ratio 0", 3, 0),
        (rows(1, link=1.2), "--min-ess-ratio 0.95 --max-correlation 2", None, 3),
        (rows(1).mask(np.arange(6000).reshape(-1, 3) % 18 == 2), "--max-missing 0.1", 0, 3),
    ],
)
def test_a_threshold_decides(table, option, default, then):
    gate = "--fail-on-drift --missing fill -q"
    assert default is None or run(table, gate) == default
    assert run(table, f"{gate} {option}") == then


def test_a_day_with_no_usable_row_fails_and_has_a_report():
    assert run(rows(1).assign(a=np.nan), "--missing drop --fail-on-drift --report r.html -q") == 3
    assert "2,000 of 2,000 rows have missing values" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--min-ess-ratio 3", "--min-ess-ratio must be"), ("--report r.txt", "--report must end in")],
)
def test_bad_options_leave_no_output(options, message, capsys):
    assert run(rows(1), options) == 1
    assert message in capsys.readouterr().err and not Path("out.npy").exists()


def test_the_help_gives_the_defaults_of_drift():
    parameters = inspect.signature(sf.Decorrelator.drift).parameters.values()
    defaults = {p.name: str(p.default or "any") for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert {name: text.split()[-1] for name, text in apply._THRESHOLDS.items()} == defaults


def test_the_nightly_example_stops_on_the_damaged_day(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "nightly.py"
    shown = subprocess.check_output([sys.executable, script, "--folder", "job"], text=True)
    assert re.findall(r"^\S+ (passed|FAILED)", shown, re.MULTILINE) == ["passed"] * 4 + ["FAILED"]
    assert "one value" in shown and "'distance'" in shown
    assert len(list(tmp_path.glob("job/2013-*-weighted.parquet"))) == 4


def test_an_export_with_only_a_header_fails_the_gate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fitted.csv").write_text("Age,Income\n1,2\n2,1\n3,5\n4,3\n")
    (tmp_path / "empty.csv").write_text("Age,Income\n")
    assert main(["reweight", "fitted.csv", "-o", "out.csv", "--save", "saved.sf"]) == 0
    assert "text (utf-8," in capsys.readouterr().out  # plain ASCII is not called Windows-1252
    assert main(["apply", "saved.sf", "empty.csv", "-o", "new.csv", "--fail-on-drift"]) == 3
    assert "There are no rows." in capsys.readouterr().err and not (tmp_path / "new.csv").exists()
