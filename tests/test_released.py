"""What a program or a file of a release may rely on."""

import gzip
import inspect
import json
import pickle
import re
import zipfile
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import stablefit as sf
from samples.make_samples import parameters, result
from stablefit._cli import main
from support import assert_close

SAMPLES = Path(__file__).parent / "samples"
RELEASES = ["57ed02b", "b0678ff"]
API = {commit: json.loads((SAMPLES / f"api-{commit}.json").read_bytes()) for commit in RELEASES}
PICKLES = [
    pytest.param(commit, *saved, id=f"{commit}-{saved[0]}")
    for commit in RELEASES
    for saved in pickle.loads(gzip.decompress((SAMPLES / f"pickles-{commit}.gz").read_bytes()))
]


def recorded(kind):
    return [
        pytest.param(name, then, id=f"{commit}-{name}")
        for commit in RELEASES
        for name, then in API[commit][kind].items()
    ]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("commit", "name", "content", "expected"), PICKLES)
def test_pickles_give_the_same_results(commit, name, content, expected, tmp_path):
    if name == "DGBR":
        pytest.importorskip("torch")
    model = pickle.loads(content)
    assert_close(result(model), expected, 1e-9)
    assert_close(result(pickle.loads(pickle.dumps(model))), expected, 1e-9)
    assert repr(clone(model)) == repr(model) and repr(model).startswith(name)
    if commit == "57ed02b":  # which had no such option
        assert clone(model).missing == "error"
    if name == "ContextOffsets":  # which had no report, and kept nothing to make one from
        with pytest.raises(ValueError, match="kept no report"):
            model.report()
    elif hasattr(model, "report"):
        assert name in str(model.report()) or hasattr(model, "weigher_")
    if hasattr(model, "save"):
        model.save(tmp_path / "w.sf")
        assert_close(result(sf.load(tmp_path / "w.sf")), expected, 1e-9)


@pytest.mark.parametrize(("name", "then"), recorded("signatures"))
def test_arguments_keep_their_names_places_and_defaults(name, then):
    if name.startswith(("torch", "distributed", "spark")):
        pytest.importorskip("pyspark" if name.startswith("spark") else "torch")
    now = parameters(reduce(getattr, name.split("."), sf))
    old = [p for p in now if re.search(rf"(\(|, )\**{p.name}[=,)]", then)]
    # An argument that was required may have gained a default.
    as_then = [p if re.search(rf"\b{p.name}=", then) else p.replace(default=p.empty) for p in old]
    assert re.sub(" at 0x\\w+", "", str(inspect.Signature(as_then))) == re.sub(
        " at 0x\\w+", "", then
    )
    by_position = [p for p in old if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert now[: len(by_position)] == by_position
    assert all(p.default is not p.empty for p in now if p not in old)


@pytest.mark.parametrize(("command", "then"), recorded("flags"))
def test_flags_remain(command, then, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(then.split()) <= set(re.findall(r"-[\w-]+", capsys.readouterr().out))


def test_saved_weighers_and_reports_record_the_release(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", sf.datasets.make_selection_bias(300, random_state=0)[0])
    commands = [
        "reweight rows.npy -o out.npy --save saved.sf",
        "apply saved.sf rows.npy -o out.npy",
        "diagnose rows.npy --target x0",
        "bench --only cov --shape 64x4 --rounds 1",
    ]
    for command in commands:
        assert main([*command.split(), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["stablefit_version"] == sf.__version__
    with zipfile.ZipFile("saved.sf") as saved:
        assert json.loads(saved.read("state.json"))["stablefit_version"] == sf.__version__
    assert sf.__version__ != "0.1.0"  # the number of both RELEASES


def test_a_checkpoint_records_the_release_and_a_later_format_names_it(tmp_path):
    torch = pytest.importorskip("torch")
    path, rows = tmp_path / "run.pt", torch.utils.data.TensorDataset(torch.eye(4), torch.arange(4))
    layers = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    trainer = sf.torch.StableNetTrainer(*layers, weighting="none", epochs=1, checkpoint=path)
    trainer.fit(rows)
    saved = torch.load(path)
    assert saved["stablefit_version"] == sf.__version__
    torch.save(saved | {"version": 99, "stablefit_version": "7.0.0"}, path)
    with pytest.raises(
        ValueError, match=r"upgrade stablefit\. It was written by stablefit '7.0.0'"
    ):
        trainer.fit(rows, resume=True)
