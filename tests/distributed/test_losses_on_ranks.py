"""The losses with `sync=`, on real ranks, against one process."""

import pickle

import pytest
import torch

import stablefit as sf
from distributed import loss_ranks
from distributed.launch import launch
from support import correlated

ROWS = torch.from_numpy(correlated(12, 5))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for errors, code in launch(3, loss_ranks.__file__, folder):
        assert code == 0, errors
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(3)]


@pytest.mark.parametrize("name", loss_ranks.LOSSES)
def test_every_rank_has_the_loss_and_the_gradients_of_one_process(results, name):
    for own in results:
        torch.testing.assert_close(own[name], loss_ranks.step(name))


def test_a_group_of_some_ranks_and_no_sync_by_default(results):
    for rank, own in enumerate(results):
        torch.testing.assert_close(own["alone"], sf.torch.coral_loss(ROWS[rank:], ROWS.cos()))
    for own in results[1:]:
        torch.testing.assert_close(own["group"], sf.torch.coral_loss(ROWS, ROWS.cos()))


def test_shapes_that_disagree_are_an_error_on_every_rank(results):
    for own in results:
        assert "5 columns of torch.float32 on rank 2" in own["columns"]
        assert "the same rows" in own["rows"]


def test_sync_without_other_ranks_changes_nothing():
    assert sf.torch.coral_loss(ROWS, ROWS.cos(), sync=True) == sf.torch.coral_loss(ROWS, ROWS.cos())
