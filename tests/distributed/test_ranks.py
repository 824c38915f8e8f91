"""Real ranks on loopback, against one process."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import stablefit as sf
from distributed import ranks
from distributed.launch import launch
from support import assert_close


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @cache
    def run(size):
        folder = tmp_path_factory.mktemp("ranks")
        ranks.fits()["frame"][1].to_parquet(folder / "in.parquet", row_group_size=70_000)
        for errors, code in launch(size, ranks.__file__, folder):
            assert code == 0, errors
        return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(size)]

    return run


@pytest.mark.parametrize("size", [2, 3])
class TestShards:
    def test_weights_match_one_process(self, results, size):
        for name, (weigher, *data) in ranks.fits().items():
            weights, reports = zip(*(rank[name] for rank in results(size)), strict=True)
            assert np.abs(np.concatenate(weights) - weigher.fit(*data).weights_).max() < 1e-5, name
            for after in reports:
                assert_close(after, weigher.report().correlation_after, 1e-6)

    def test_a_target_is_matched_by_all_ranks_rows(self, results, size):
        sample, weights = (
            ranks.correlated(300, 3),
            np.concatenate([r["target"] for r in results(size)]),
        )
        assert_close(np.average(sample, 0, weights), sample[:40].mean(0), 1e-5)

    def test_files_are_shared_out(self, results, size):
        weigher, frame, *_ = ranks.fits()["frame"]
        weights = [rank["files"] for rank in results(size)]
        assert sorted(map(len, weights)) == [0, 30_000, 70_000][-size:]
        assert np.abs(np.concatenate(weights) - weigher.fit(frame).weights_).max() < 1e-5

    def test_one_ranks_error_reaches_all(self, results, size):
        for number, rank in enumerate(results(size)):
            assert "contains NaN" in rank["nan"] and ("On rank 1" in rank["nan"]) == (number != 1)
            assert "different columns" in rank["columns"]
            assert "same paths" in rank["paths"] and "differ in tol" in rank["options"]

    def test_stablenet_solves_all_batches_as_one(self, results, size):
        weigher = sf.torch.StableNetWeigher(6, random_state=0)
        for step, batch in enumerate(ranks.batches()):
            joined = np.concatenate([rank["stablenet"][step] for rank in results(size)])
            assert np.array_equal(joined, weigher(batch).numpy())


@pytest.mark.parametrize("weighting", ["batch", "global", "context", "offsets"])
def test_trainer(results, weighting):
    first, second = results(2)
    whole = ranks.torch.utils.data.DataLoader(ranks.images(), 240)
    expected, unweighted = (
        ranks.flat(ranks.whole_batch_trainer(kind).fit(whole)) for kind in (weighting, "none")
    )
    assert (
        np.abs(second[f"own {weighting}"] - expected).max()
        < 0.02 * np.abs(unweighted - expected).max()
    )
    unbroken, resumed, error, weights = first[weighting]
    assert np.array_equal(unbroken, second[weighting][0]) and np.array_equal(unbroken, resumed)
    assert "On rank 1: The loss is not finite in epoch 2" in error
    assert weighting in ("batch", "offsets") or weights.shape == (240,)


def test_ranks_share_cached_features_the_validation_error_and_a_stop(results):
    (plain, history), (cached, _) = results(2)[0]["cached", False], results(2)[1]["cached", True]
    np.testing.assert_allclose(cached, plain, atol=1e-4)
    assert len(history) == 1 and history == results(2)[1]["cached", False][1]


def test_ranks_out_of_step_get_an_error(results):
    assert "same number of batches" in results(2)[1]["uneven"]
    assert results(2)[0]["dead"].startswith("ConnectionError: Rank 0 lost contact")


def test_the_command_on_three_ranks(tmp_path):
    weigher, frame, _, base = ranks.fits()["frame"]
    inputs = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, part in zip(inputs, [slice(300), slice(300, None)], strict=True):
        frame.assign(old=base)[part].to_csv(path, index=False)
    command = ["-m", "stablefit", "reweight", *inputs, "--sample-weight", "old", "--tol", "1e-9"]
    assert launch(3, *command, "--min-ess", "0.7", "-o", tmp_path / "o.csv") == [("", 0)] * 3
    result = pd.read_csv(tmp_path / "o.csv")
    assert result["site"].tolist() == frame["site"].tolist()
    assert np.abs(result["weight"] - base * weigher.fit(frame, None, base).weights_).max() < 1e-5

    assert launch(2, *command, "--weights-only", "-o", tmp_path / "o{rank}.csv") == [("", 0)] * 2
    assert pd.read_csv(tmp_path / "o1.csv")["row"].tolist() == list(range(300, len(frame)))


def test_a_fit_needs_a_process_group():
    with pytest.raises(ValueError, match="init_process_group"):
        sf.distributed.fit(sf.Decorrelator(), np.eye(3))
