import json

import numpy as np
import pytest

from reference import decorrelation as reference
from stablefit._bench.cases import BENCHMARKS, Contender, make_data
from stablefit._bench.contender import check_agreement
from stablefit._cli import main
from support import assert_close

QUICK = ["bench", "--only", "loss", "--shape", "500x6", "--rounds", "1"]


def test_demo_shows_dwr_ahead(capsys):
    assert main(["demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("r = ") for line in lines) == 10
    ols, dwr, stable = next(line for line in lines if line.startswith("worst")).split()[1:]
    assert float(stable) < float(dwr) < float(ols)
    assert any(line.startswith("9 ") and "UNSTABLE" in line for line in lines)


def test_bench_json(capsys):
    assert main([*QUICK, "--json", "--threads", "1", "2"]) == 0
    records = json.loads(capsys.readouterr().out)["results"]
    assert {"stablefit", "numpy", "blocked BLAS"} <= {record["contender"] for record in records}
    ours = {r["threads"]: r["seconds"] for r in records if r["contender"] == "stablefit"}
    for record in records:
        assert record["ratio"] == pytest.approx(record["seconds"] / ours[record["threads"]])
        assert record["gflops"] == pytest.approx(2 * 500 * 36 / record["seconds"] / 1e9)


def test_bench_table_names_missing_peers(capsys, monkeypatch):
    contenders = BENCHMARKS["loss"].contenders
    extra = Contender("absent", contenders[0].prepare, needs="no_such_module")
    monkeypatch.setitem(vars(BENCHMARKS["loss"]), "contenders", [contenders[0], extra])
    assert main(QUICK) == 0
    output = capsys.readouterr().out
    assert "not compared: no_such_module" in output and "500 x 6 float32 C" in output


def test_bench_refuses_a_peer_that_disagrees():
    with pytest.raises(ValueError, match="disagree"):
        check_agreement((1.0, 2.0), (1.0, 2.5), "float32")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "contender", [c for c in BENCHMARKS["loss"].contenders if not c.slow], ids=lambda c: c.name
)
def test_contenders_compute_the_loss(contender, order):
    pytest.importorskip(contender.needs)
    X, w = make_data(1500, 7, "float64", order)
    loss, gradient = contender.prepare(X, w)()
    assert_close(loss, reference.loss(X, w), 1e-10)
    assert_close(gradient, reference.gradients(X, w)[0], 1e-10)


@pytest.mark.parametrize("option", [["--shape", "0x3"], ["--threads", "0"], ["--only", "x"]])
def test_bad_options_are_named(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *option])
    assert f"argument {option[0]}" in capsys.readouterr().err


def test_an_oversized_shape_is_an_error_not_a_traceback(capsys):
    assert main(["bench", "--shape", "10x99999"]) == 1
    assert "limit is 16,384" in capsys.readouterr().err


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("contender", BENCHMARKS["cov"].contenders, ids=lambda c: c.name)
def test_contenders_compute_the_covariance(contender, order):
    pytest.importorskip(contender.needs)
    X, w = make_data(1500, 7, "float64", order)
    assert_close(contender.prepare(X, w)()[0], np.cov(X.T, aweights=w, bias=True), 1e-10)
