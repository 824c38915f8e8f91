"""The benchmark tool, as someone with a kernel of their own uses it."""

import json
from pathlib import Path

import numpy as np
import pytest

from stablefit._bench import clock, compare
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
def unsteady(X, w, calls=[]):
    calls.append(1)
    return right(X, w) if len(calls) < 5 else 1 / 0
def marks(X, w):
    np.save("seen.npy", X)
    return right(X, w)
def coral(a, b): return (a.T.float().cov() - b.T.float().cov()).square().sum() / 4 / a.shape[1] ** 2
def wrong_gradient(a, b): return coral(a, b) + (a - a.detach()).sum()
def ten_corals(a, b): return 10 * coral(a, b)
def detached(a, b): return coral(a, b).item()
def project(x, frequencies, phases): return (x @ frequencies + phases).cos() / 128**0.5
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
        ("--only coral --contender mine.py:wrong_gradient", "value 2 is off by"),
        ("--only coral --contender mine.py:detached", "must be a tensor"),
        ("--only hsic --contender mine.py:ten_corals", "value 1 is off by"),
        ("--fail-slower 20", "needs --compare"),
        ("--dtype bfloat16", "needs --only with some of decov"),
        ("--only coral --device cuda:99", "--device cuda:99 is not available"),
        ("--compare mine.py", "not the output of"),
        ("--plot figure.doc", ".png"),
        ("--plot absent/figure.png", "no folder"),
    ],
)
def test_a_fault_exits_with_1_and_its_cause(options, cause, capsys):
    if "coral" in options:
        pytest.importorskip("torch")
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
    found = compare.changes(old["results"], later)
    assert [change["verdict"] for change in found] == ["slower", "same", "faster"]
    text = compare.describe(old, old | {"results": later, "changes": found, "blas": ["other"]})
    assert "3 of 4 timings" in text and "2 changed" in text and "differ in blas" in text


def test_the_first_releases_json_compares_and_the_plot_is_drawn(capsys):
    assert main([*QUICK, "--only", "loss", "--compare", str(OLD), "--plot", "roof.svg"]) == 0
    assert "3 of " in capsys.readouterr().out
    assert "blocked BLAS" in Path("roof.svg").read_text("utf-8")


def bench_json(capsys, *options, status=0):
    assert main([*options, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_the_others_run_when_contenders_fail(capsys):
    Path("bad.py").write_text("import absent_module")
    specs = ["mine.py:broken", "bad.py:f", "mine.py:nan", "mine.py:unsteady", "mine.py:right"]
    run = bench_json(capsys, *QUICK, *(f"--contender={spec}" for spec in specs), status=1)
    assert [failure["contender"] for failure in run["failures"]] == specs[:4]
    timed = [timing["contender"] for timing in run["results"]]
    assert timed[0] == "stablefit" and timed[-2:] == ["blocked BLAS", "mine.py:right"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("only", "function"), [("coral", "coral"), ("projection", "project")])
def test_contenders_that_take_tensors(only, function, dtype, capsys):
    pytest.importorskip("torch")
    options = ["--only", only, "--dtype", dtype, "--contender", f"mine.py:{function}"]
    theirs = bench_json(capsys, *QUICK, *options)["results"][-1]
    assert theirs["contender"] == f"mine.py:{function}" and theirs["median"] >= theirs["seconds"]
    assert bool(theirs["forward"] and theirs["backward"]) == (only == "coral")


def test_the_users_rows(capsys):
    rows = np.random.default_rng(0).normal(size=(40, 3))
    np.save("rows.npy", rows)
    options = ["bench", "--rounds", "1", "--data", "rows.npy", "--contender", "mine.py:marks"]
    first = bench_json(capsys, *options)["results"][0]
    assert (first["rows"], first["columns"], first["dtype"]) == (40, 3, "float64")
    assert np.array_equal(np.load("seen.npy"), rows)
    rows[7, 1] = np.nan
    for bad, cause in [(rows, "column 1, row 7"), (rows[0], "shape (3,)"), ([[None]], ".npy file")]:
        np.save("rows.npy", bad)
        assert main(options) == 1 and cause in capsys.readouterr().err


@pytest.fixture
def times(monkeypatch):
    """Each call takes the time that is set here: for the user's function, and for all else."""
    seconds = {"right": 1.0, "others": 1.0}

    def one_round(self, call):
        is_guest = getattr(call, "func", call).__name__ == "also_right"
        return [seconds["right" if is_guest else "others"]]

    Path("gate.py").write_text("from mine import right\ndef also_right(X, w): return right(X, w)")
    monkeypatch.setattr(clock.Clock, "one_round", one_round)
    return seconds


@pytest.mark.parametrize(
    ("right", "others", "status"),
    [(1.15, 1, 0), (1.25, 1, 3), (2, 2, 0), (4, 2, 3), (1, 0.5, 3), (1, 3, 0)],
)
def test_the_gate_allows_for_the_machine(times, right, others, status, capsys):
    options = [*QUICK, "--contender", "gate.py:also_right"]
    Path("old.json").write_text(json.dumps(bench_json(capsys, *options)))
    times.update(right=right, others=others)
    gate = ["--compare", "old.json", "--fail-slower", "20"]
    assert len(bench_json(capsys, *options, *gate, status=status)["too_slow"]) == (status == 3)


def test_a_gate_with_nothing_to_compare_fails(times, capsys):
    gate = ["--contender", "gate.py:also_right", "--compare", str(OLD), "--fail-slower", "20"]
    assert main([*QUICK, *gate]) == 1
    assert "has no timing of gate.py:also_right" in capsys.readouterr().err


def test_a_share_over_the_limit_is_marked_as_noise(times, capsys):
    times["right"] = 1e-9
    assert main([*QUICK, "--contender", "gate.py:also_right"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].count("noise") == 2
