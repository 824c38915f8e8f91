"""The benchmark tool, as someone with a kernel of their own uses it."""

import json
from pathlib import Path

import pytest

from stablefit._bench import compare
from stablefit._cli import main

QUICK = ["bench", "--shape", "500x6", "--rounds", "1"]
OLD = Path(__file__).parents[1] / "samples" / "bench-57ed02b.json"
KERNELS = """
import numpy as np
from stablefit.kernels import decorrelation_loss_and_grad as right, rff_loss_and_grad as fourier
print("loading")
def cov(X, w): return np.cov(X.T, aweights=w, bias=True)
def one_percent_off(X, w): return right(X, w)[0], 1.01 * right(X, w)[1]
def no_gradient(X, w): return right(X, w)[0]
def nan(X, w): return np.nan, right(X, w)[1]
def column(X, w): return right(X, w)[0], right(X, w)[1][:, None]
def words(X, w): return "a", "b"
def broken(X, w): return 1 / 0
def spoils(X, w):
    result = right(X, w)
    X *= 1.5
    return result
"""


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that sys.path is restored
    Path("mine.py").write_text(KERNELS)


@pytest.mark.parametrize(
    ("function", "only"), [("right", []), ("cov", ["cov"]), ("fourier", ["rff-loss"])]
)
def test_a_right_contender_is_timed(function, only, capsys):
    chosen = ["--only", *only] if only else []
    assert main([*QUICK, *chosen, "--contender", f"mine.py:{function}", "--json"]) == 0
    run = json.loads(capsys.readouterr().out)
    ours, theirs = run["results"][0], run["results"][-1]
    assert theirs["contender"] == f"mine.py:{function}"
    assert theirs["ratio"] == pytest.approx(theirs["seconds"] / ours["seconds"])
    assert run["processor"] and run["blas"] and run["threads"] == [1] and run["versions"]["numpy"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--contender mine.py:one_percent_off", "value 2 is off by"),
        ("--contender mine.py:no_gradient", "should return 2"),
        ("--contender mine.py:nan", "value 1 is off by nan"),
        ("--contender mine.py:column", "should have shape (500,)"),
        ("--contender mine.py:words", "not an array of numbers"),
        ("--contender mine.py:broken", "ZeroDivisionError"),
        ("--contender mine.py:spoils", "change its arguments"),
        ("--contender mine.py:absent", "no function 'absent'"),
        ("--contender mine.py", "FILE:FUNCTION"),
        ("--contender mine.py:right --only fit", "one of loss"),
        ("--compare mine.py", "not the output of"),
        ("--plot figure.doc", ".png"),
        ("--plot absent/figure.png", "no folder"),
    ],
)
def test_a_fault_exits_with_1_and_its_cause(options, cause, capsys):
    assert main([*QUICK, *options.split()]) == 1
    assert cause in capsys.readouterr().err


def test_only_changes_beyond_the_noise_are_shown():
    old = compare.read(OLD)
    first, second, third = old["results"][:3]
    later = [
        first | {"seconds": 1.5 * first["seconds"], "noise": 0.02},
        second | {"seconds": 1.5 * second["seconds"], "noise": 0.6},
        third | {"seconds": 0.5 * third["seconds"]},
        third | {"rows": 7},
    ]
    found = compare.changes(old, {"results": later})
    assert [change["verdict"] for change in found] == ["slower", "same", "faster"]
    text = compare.describe(old, old | {"results": later, "changes": found, "blas": ["other"]})
    assert "3 of 4 timings" in text and "2 changed" in text and "differ in blas" in text


def test_the_first_releases_json_compares_and_the_plot_is_drawn(capsys):
    assert main([*QUICK, "--only", "loss", "--compare", str(OLD), "--plot", "roof.svg"]) == 0
    assert "3 of " in capsys.readouterr().out
    assert "blocked BLAS" in Path("roof.svg").read_text("utf-8")
