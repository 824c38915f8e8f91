"""Cases that only several blocks of rows, or an unusual target, can show."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from stablefit._data.disk import row_blocks
from stablefit._data.rows import Rows
from stablefit._weighers import treatment
from stablefit._weighers.column_stats import Pairs
from support import correlated


def test_a_class_that_first_comes_in_a_later_block_is_found(monkeypatch):
    monkeypatch.setattr(treatment, "row_blocks", partial(row_blocks, step=2))
    labels = np.array([1, 1, 2, 1, 1, 0])
    assert treatment.distinct(labels, Rows(np.zeros((6, 1))), 5, "y").tolist() == [0, 1, 2]


def test_a_sample_takes_one_row_from_each_stretch_of_blocks_of_any_length(monkeypatch):
    monkeypatch.setattr(Rows, "step", 7)
    shard = Rows(np.arange(10.0)[:, None])
    monkeypatch.setattr(Rows, "collect", lambda _, work, *rest: [work(s, *rest) for s in shards])
    shards = [shard, Rows(shard.X + 10, shard_number=1)]
    assert (shard.sample(10).X[:, 0] // 2).tolist() == list(range(10))


def test_an_inseparable_pair_inside_a_group_keeps_the_group_together():
    inseparable = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]], bool)
    pairs = Pairs(inseparable, inseparable, np.zeros((3, 3)))
    assert pairs.merged(np.array([0, 0, 1])).tolist() == [0, 0, 1]


def test_a_target_stream_that_fills_its_own_missing_values_keeps_its_own_mean():
    sample = pd.DataFrame(correlated(500, 2), columns=["a", "b"])
    target = pd.DataFrame({"a": [0.5, np.nan, 0.3, np.nan], "b": 0.1})
    weights = sf.TargetBalancer().fit(sample, target=sf.Stream(target, missing="fill")).weights_
    assert np.average(sample, axis=0, weights=weights) == pytest.approx([0.4, 0.1], abs=1e-5)


@pytest.mark.parametrize("kind", [sf.TargetBalancer, sf.GlobalBalancer, sf.Decorrelator])
def test_weighers_with_the_same_options_are_different_objects(kind):
    assert len({kind(), kind()}) == 2
