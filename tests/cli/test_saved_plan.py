"""`apply` and `weigh` read new rows as the fit read its own, with no option repeated."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from samples.make_weigher import write_rows
from stablefit._cli import main
from stablefit.exceptions import InputWarning
from support import assert_close, correlated

SAMPLES = Path(__file__).parents[1] / "samples"
X = correlated(120, 4).round(3)
FRAME = pd.DataFrame(X[:, :3], columns=list("abc")).assign(site=np.where(X[:, 3] > 0, "p", "q"))
HOLES = FRAME.assign(a=FRAME["a"].mask(FRAME.index % 9 == 0))
CSV = FRAME.to_csv(index=False)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(command, content=None):
    if content is not None:
        Path("in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert main([*command.split(), "in.csv", "-o", "out.npy", "-q"]) == 0
    return np.load("out.npy")


def fit(options, content):
    return weights(f"reweight {options} --save w.sf", content)


CASES = {
    "--missing fill": HOLES.to_csv(index=False),
    "--missing drop": HOLES.to_csv(index=False),
    "--missing drop --na=-999,9": HOLES.to_csv(
        index=False, sep=";", decimal=",", na_rep="-999,900"
    ),
    "--keep NA": CSV.replace(",p", ",NA"),
    "--delimiter :": CSV.replace(",", ":"),
    "--encoding cp1250": CSV.replace("a,", "długość,").encode("cp1250"),
    "--header": CSV.replace("a,b,c", "2019,2020,2021"),
    "--no-quoting": CSV.replace(",p", ',"p" q'),
    "--skip-footer 1": CSV + "1,2,3,p\n",
    "--skip-rows 2": "a,b,d,e\n1,2,3,p\n" + CSV,
    "--header-rows 2": CSV.replace("site\n", "site\n1,2,3,p\n"),
    "--exclude x1": FRAME.to_csv(index=False, header=False),
    "--method balance --by site": CSV,
    "--sample-weight w": FRAME.assign(w=FRAME.index % 3).to_csv(index=False),
}


@pytest.mark.parametrize("options", CASES)
def test_the_fits_own_file_gets_the_fits_weights(options):
    expected = fit(options, CASES[options])
    assert len(expected) == 120 and expected.std() > 0.05
    assert_close(weights("apply w.sf"), expected, 1e-9)
    factor = FRAME.index % 3 if "weight" in options else 1
    assert_close(np.asarray(sf.load("w.sf").weigh("in.csv") * factor), expected, 1e-9)


@pytest.mark.parametrize("policy", ["drop", "fill"])
def test_a_streams_policy_holds_for_every_container(policy):
    weigher = sf.Decorrelator().fit(sf.Stream(HOLES, missing=policy))
    for kept in (weigher, pickle.loads(pickle.dumps(weigher))):
        for rows in (HOLES, iter([HOLES]), sf.Stream(HOLES)):
            assert_close(kept.weigh(rows), weigher.weights_, 1e-9)
    assert weigher.missing == "error"
    with pytest.raises(ValueError, match="'a' has a missing value"):
        weigher.weigh(sf.Stream(HOLES, missing="error"))


def test_a_weighers_own_policy_can_still_be_taken_back():
    weigher = sf.Decorrelator(missing="fill").fit(sf.Stream(HOLES))
    with pytest.raises(ValueError, match="'a' has a missing value"):
        weigher.set_params(missing="error").weigh(sf.Stream(HOLES))


def test_options_given_to_apply_win(capsys):
    content = HOLES.assign(w=2).to_csv(index=False, na_rep="-9.0")
    filled = fit("--missing fill --na=-9 --sample-weight w", content)
    assert_close(weights("apply w.sf --missing drop"), filled * HOLES["a"].notna().values, 1e-9)
    assert_close(weights("apply w.sf --sample-weight="), filled / 2, 1e-9)
    as_data = sf.load("w.sf").weigh(HOLES.fillna(-9.000001))
    assert_close(weights("apply w.sf --keep=-9"), 2 * as_data, 1e-5)
    assert main(["apply", "w.sf", "in.csv", "-o", "o.npy", "--missing", "error"]) == 1
    assert "'a' has a missing value" in capsys.readouterr().err


def test_new_rows_without_the_existing_weights_get_the_factor(capsys):
    product = fit("--sample-weight w", FRAME.assign(w=2).to_csv(index=False))
    assert_close(weights("apply w.sf", CSV), product / 2, 1e-9)
    assert "'w'. Without --sample-weight the output is only the factor" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["--delimiter :", "--skip-rows 2"])
def test_a_file_in_another_layout_is_read_as_it_is(options):
    expected = fit(options, CASES[options])
    assert_close(weights("apply w.sf", CSV), expected, 1e-9)


def test_a_file_in_unicode_is_not_read_in_the_fits_encoding():
    content = CSV.replace(",p", ",Łódź")
    expected = fit("--encoding cp1250", content.encode("cp1250"))
    assert_close(weights("apply w.sf", content), expected, 1e-9)


def test_rows_that_the_fits_layout_leaves_out_are_told():
    fit("--skip-footer 1", CASES["--skip-footer 1"])
    with pytest.warns(InputWarning, match="skip_footer is 1, which leaves rows out.* set it to 0"):
        assert len(sf.load("w.sf").weigh("in.csv")) == 120
    assert len(weights("apply w.sf --skip-footer 0")) == 121


def test_a_stream_that_is_already_writing_follows_the_fit_too():
    expected = fit("--skip-footer 1", CASES["--skip-footer 1"])
    stream = sf.Stream("in.csv")
    with stream.writing("out.csv") as write:
        write(sf.load("w.sf").weigh(stream))
    assert_close(pd.read_csv("out.csv")["weight"], expected, 1e-9)


def test_a_file_of_version_3_opens_with_its_plan(tmp_path):
    saved, path = SAMPLES / "weigher-3-plan.sf", write_rows(tmp_path / "in.csv")
    weigher = sf.load(saved)
    assert weigher.report().names == ["treatment", "długość", "site=EU", "site=NA"]
    assert (weigher.y_name_, weigher.sample_weight_name_) == ("arm", "w")
    assert_close(weigher.weigh(path), weigher.weights_, 1e-9)
    assert_close(weights(f"apply {saved}"), weigher.weights_ * (1 + np.arange(240) % 3), 1e-9)


def test_an_older_file_supplies_no_option(capsys):
    rows = pd.DataFrame({"a": [0.5, None], "b": [1.5, 2], "site": ["p", "q"]})
    rows.to_csv("in.csv", index=False)
    for name, cause in [("1-stream", "has a missing value"), ("2-att", "needs --by")]:
        assert main(["apply", str(SAMPLES / f"weigher-{name}.sf"), "in.csv", "-o", "o.npy"]) == 1
        assert cause in capsys.readouterr().err


def test_other_reads_of_a_stream_do_not_change_what_its_fit_writes():
    frame = FRAME.assign(w=np.where(FRAME.index % 7, 2, np.nan))
    frame.to_csv("in.csv", index=False)
    stream = sf.Stream("in.csv", exclude="c")
    balancer = sf.ConfounderBalancer(missing="drop").fit(stream, "site", sample_weight="w")
    roles = stream.roles_
    balancer.estimate("c", X=stream)
    sf.Decorrelator().fit(FRAME[["a", "c"]]).drift(stream)
    with stream.writing("out.npy", sample_weight="w") as write:
        assert write(balancer.weights_).roles == roles == stream.roles_
    assert_close(np.load("out.npy"), 2 * balancer.weights_, 1e-12)


def test_the_report_of_apply_shows_the_saved_columns(capsys):
    fit("--method balance --by site", CSV)
    assert main(["apply", "w.sf", "in.csv", "-o", "o.npy", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"]["site"] == "--by (category, 2 levels)"
