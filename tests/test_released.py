"""What a program or a file of a release may rely on."""

import gzip
import inspect
import json
import pickle
import re
from functools import reduce
from pathlib import Path

import pytest
from sklearn.base import clone

import stablefit as sf
from samples.make_pickles import result
from stablefit._cli import main
from support import assert_close

SAMPLES = Path(__file__).parent / "samples"
API = json.loads((SAMPLES / "api-57ed02b.json").read_text("utf-8"))
PICKLES = pickle.loads(gzip.decompress((SAMPLES / "pickles-57ed02b.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("name", "content", "expected"), PICKLES, ids=[p[0] for p in PICKLES])
def test_pickles_give_the_same_results(name, content, expected, tmp_path):
    if name == "DGBR":
        pytest.importorskip("torch")
    model = pickle.loads(content)
    assert_close(result(model), expected, 1e-9)
    assert_close(result(pickle.loads(pickle.dumps(model))), expected, 1e-9)
    assert clone(model).missing == "error" and repr(model).startswith(name)
    if hasattr(model, "report"):
        assert name in str(model.report()) or hasattr(model, "weigher_")
    if hasattr(model, "save"):
        model.save(tmp_path / "w.sf")
        assert_close(result(sf.load(tmp_path / "w.sf")), expected, 1e-9)


def plain(function):
    """Its parameters, without annotations."""
    return [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", API["signatures"])
def test_arguments_keep_their_names_places_and_defaults(name):
    if name.startswith(("torch", "distributed")):
        pytest.importorskip("torch")
    now, then = plain(reduce(getattr, name.split("."), sf)), API["signatures"][name]
    old = [p for p in now if re.search(rf"(\(|, )\**{p.name}[=,)]", then)]
    assert re.sub(" at 0x\\w+", "", str(inspect.Signature(old))) == re.sub(" at 0x\\w+", "", then)
    by_position = [p for p in old if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert now[: len(by_position)] == by_position
    assert all(p.default is not p.empty for p in now if p not in old)


@pytest.mark.parametrize("command", API["flags"])
def test_flags_remain(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(API["flags"][command].split()) <= set(
        re.findall(r"-[\w-]+", capsys.readouterr().out)
    )
