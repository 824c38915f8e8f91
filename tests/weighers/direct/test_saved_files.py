"""What a saved file holds, and the damage that loading notices."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

import stablefit as sf
from stablefit._weighers import archive

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": rng.normal(size=80), "g": rng.choice(list("uv"), 80)})
FLAG = np.arange(80) % 2


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weigher.sf"


@pytest.fixture
def balancer():
    return sf.ConfounderBalancer().fit(FRAME, FLAG)


def restored(path):
    with zipfile.ZipFile(path) as file:
        return archive.restore(file, archive.read_header(file)["state"], {})


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for member, content in members.items():
            file.writestr(member, change(content) if member == name else content)


def assert_damaged(weigher, path):
    weigher.save(path)
    with pytest.raises(ValueError, match="is damaged, or is not a saved weigher") as caught:
        sf.load(path)
    assert str(caught.value.__cause__) == "An array has the wrong shape."


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 3, 0.5, "text", -np.inf, np.nan, (1, [2, (3,)]), {"array": {"a": 1}}),
        np.array(["a", 1], object),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        [np.arange(3), np.ones((2, 0), np.float32), np.array([True])],
    ],
)
def test_values_come_back_as_they_were(value, path):
    archive.write(path, {}, value, {})
    assert repr(restored(path)) == repr(value)


def test_a_generator_goes_on_where_it_was(path):
    generator = np.random.RandomState(3)
    archive.write(path, {}, generator, {})
    assert restored(path).rand() == generator.rand()


def test_numpy_opens_the_arrays(path):
    archive.write(path, {}, [np.arange(2), np.ones(3)], {})
    with np.load(path) as file:
        assert_equal([file["0"], file["1"]], [[0, 1], [1, 1, 1]])


def test_other_objects_are_refused(path):
    with pytest.raises(ValueError, match="A set cannot be saved without pickle"):
        archive.write(path, {}, {1}, {"set": set})


@pytest.mark.parametrize("change", [lambda data: data[:-1], lambda data: data + b"0"])
def test_an_array_fills_its_member_exactly(change, path):
    archive.write(path, {}, np.ones((2, 3)), {})
    rewrite(path, "0.npy", change)
    with pytest.raises(ValueError, match=r"0\.npy does not hold an array of shape \(2, 3\)"):
        restored(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"version": 4}, "has format version 4; upgrade stablefit"),
        ({"format": "another"}, "is damaged, or is not a saved weigher"),
        ({"format": "zip"}, "is damaged, or is not a saved weigher"),
        ({"class": "Absent"}, "holds a weigher of the class 'Absent', which is unknown here"),
        ({"class": "load"}, "holds a weigher of the class 'load', which is unknown here"),
    ],
)
def test_a_foreign_header_is_explained(balancer, path, header, message):
    balancer.save(path)
    rewrite(path, "state.json", lambda text: json.dumps(json.loads(text) | header))
    with pytest.raises(ValueError, match=message):
        sf.load(path)


def test_a_subclass_of_a_public_weigher_loads_as_that_weigher(path):
    class Mine(sf.Decorrelator):
        pass

    Mine(min_ess=0.7).fit(FRAME).save(path)
    loaded = sf.load(path)
    assert (type(loaded), loaded.min_ess) == (sf.Decorrelator, 0.7)
    assert loaded.feature_names_in_.tolist() == ["x", "g"]


@pytest.mark.parametrize("name", ["_dose", "_means", "classes_"])
def test_a_misshapen_attribute_is_damage(balancer, path, name):
    setattr(balancer, name, getattr(balancer, name)[:, None])
    assert_damaged(balancer, path)


@pytest.mark.parametrize("count", [1, 3])
def test_a_wrong_number_of_columns_is_damage(balancer, path, count):
    balancer.n_features_in_ = count
    assert_damaged(balancer, path)


@pytest.mark.parametrize("name", ["correlation_after", "_targeted", "deviations", "mean_after"])
def test_a_short_array_in_the_report_is_damage(balancer, path, name):
    report = balancer.report()
    balancer._report = replace(report, **{name: getattr(report, name)[1:]})
    assert_damaged(balancer, path)


@pytest.mark.parametrize("name", ["smd_before", "smd_after", "ess_before", "ess_after"])
def test_a_long_array_in_the_balance_table_is_damage(balancer, path, name):
    report = balancer.report()
    balancer._report = replace(report, balance=replace(report.balance, **{name: np.ones(9)}))
    assert_damaged(balancer, path)


def test_a_misshapen_form_in_any_fold_is_damage(path):
    weigher = sf.SRDO().fit(FRAME)
    weigher._function.score.models[-1] = np.eye(9)
    assert_damaged(weigher, path)
