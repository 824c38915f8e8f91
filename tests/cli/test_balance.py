import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from stablefit._cli import main
from support import assert_close, correlated


def run(options):
    return main(["reweight", "in.csv", "-o", "out.csv", *options.split()])


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = correlated(800, 4)
    frame = pd.DataFrame({"age": X[:, 0], "site": np.where(X[:, 1] > 0, "a", "b")})
    frame = frame.assign(arm=np.where(X[:, 2] > 0.5, "drug", "placebo"), pay=X[:, 3])
    frame.to_csv("in.csv", index=False)
    return frame


def test_an_effect_agrees_with_python(table, capsys):
    options = "--method balance --by arm --estimand att --reference placebo --outcome pay"
    assert run(f"{options} --report r.json --report r.html --save w.sf") == 0
    balancer = sf.ConfounderBalancer(estimand="att", reference="placebo")
    expected = balancer.fit(table[["age", "site"]], table["arm"]).estimate(table["pay"])
    assert str(expected) in capsys.readouterr().out
    report = json.loads(Path("r.json").read_text())
    assert report["estimate"]["interval"] == pytest.approx(expected.interval)
    assert report["balance"]["groups"] == ["placebo", "drug"] and report["options"]["min_ess"] == 0
    assert "standard error" in Path("r.html").read_text("utf-8")
    assert main(["apply", "w.sf", "in.csv", "--by", "arm", "-o", "again.csv"]) == 0
    for name in ("out.csv", "again.csv"):
        assert_close(pd.read_csv(name)["weight"], balancer.weights_, 1e-6)


@pytest.mark.parametrize("name", ["target.csv", "target.json"])
def test_a_target_file(table, name):
    Path("target.csv").write_text("site;age\na;0,2\na;0,6\nb;0,1\na;0,3\n")
    Path("target.json").write_text('{"age": 0.3, "site": {"a": 0.75, "b": 0.25}}')
    assert run(f"--method target --target {name} --columns age site --report r.json") == 0
    w = pd.read_csv("out.csv")["weight"]
    means = np.average(np.column_stack([table["age"], table["site"] == "a"]), 0, w)
    assert means == pytest.approx([0.3, 0.75], abs=1e-5)


@pytest.mark.parametrize("method", ["balance --by arm", "target --target t.csv --target-weight n"])
def test_several_outcomes_with_clusters_and_strata(table, method, capsys):
    school = np.arange(800) % 40
    table = table.assign(
        hours=table["pay"] ** 2, school=school, area=np.where(school < 9, "n", "s")
    )
    table.to_csv("in.csv", index=False)
    Path("t.csv").write_text("site,age,n\na,0.2,30\nb,0.1,10\n")
    design = "--outcome pay --outcome hours --clusters school --strata area --objective entropy"
    left_out = "area" if "--by" in method else "area arm"
    assert run(f"--method {method} {design} --exclude {left_out} --report r.json") == 0

    X = table[["age", "site"]]
    if "--by" in method:
        balancer = sf.ConfounderBalancer(objective="entropy").fit(X, table["arm"])
    else:
        target = {"age": 0.175, "site": {"a": 0.75}}
        balancer = sf.TargetBalancer(objective="entropy").fit(X, target=target)
    expected = balancer.estimate(["pay", "hours"], X=table, clusters="school", strata="area")
    assert str(expected) in capsys.readouterr().out
    report = json.loads(Path("r.json").read_text())
    for name, estimate in expected.items():
        assert report["estimates"][name]["interval"] == pytest.approx(estimate.interval, abs=1e-6)
    assert report["columns"]["school"] == "left out: excluded"
    assert report["options"]["objective"] == "entropy"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method target", "needs --target"),
        ("--target in.csv", "has no --target"),
        ("--estimand att", "has no --estimand"),
        ("--outcome pay", "has no --outcome"),
        ("--objective entropy", "has no --objective"),
        ("--target-weight pay", "has no --target-weight"),
        ("--method balance --by arm --clusters site", "need --outcome"),
        ("--method balance --by arm --outcome pay --strata sight", "--strata names 'sight'"),
        ("--method balance --by arm --outcome pey", "Did you mean 'pay'"),
        ("--method balance --by ARM", "Did you mean 'arm'"),
        ("--method balance --by arm --outcome site", "'site'"),
        ("--method balance --by arm --outcome arm", "--outcome"),
        ("--method balance --by arm --reference none", "'drug', 'placebo'"),
        ("--method target --target east.csv --columns site", "level 'east' in column 'site'"),
        ("--method target --target bad.json", "not a JSON object"),
        ("--method target --target twice.json", "names 'a' twice"),
        ("--method target --target east.csv", "there is no 'age', 'arm', 'pay'"),
    ],
)
def test_bad_requests_name_their_cause_and_write_nothing(options, cause, capsys):
    Path("east.csv").write_text("site\na\neast\n")
    Path("twice.json").write_text('{"site": {"a": 2, "b": 5, "a": 3}}')
    Path("bad.json").write_text("[1]")
    assert run(options) == 1
    assert cause in capsys.readouterr().err and not Path("out.csv").exists()


def test_a_chosen_code_with_leading_zeros_is_told_of(table, capsys):
    table.assign(area=[f"0{1 + i % 4}" for i in range(800)]).to_csv("in.csv", index=False)
    assert run("--columns age area") == 0
    assert "If it is a code, name it in --categorical" in capsys.readouterr().err
    assert run("--columns age area --categorical area") == 0
    assert "If it is a code" not in capsys.readouterr().err
