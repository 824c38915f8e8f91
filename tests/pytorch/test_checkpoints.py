import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

import stablefit as sf
from training import WEIGHTINGS, few_digits, regressor, table, trainer

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint-1.pt"


def stop_after_one_epoch(monkeypatch, fit):
    save = sf.torch._checkpoint.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sf.torch._checkpoint, "save", save_and_stop)
        fit()


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("loader", [False, True], ids=["dataset", "loader"])
def test_resuming_is_exact(tmp_path, monkeypatch, weighting, loader):
    data = few_digits()

    def source():
        generator = torch.Generator().manual_seed(1)
        return DataLoader(data, 50, shuffle=True, generator=generator) if loader else data

    whole = trainer(weighting=weighting).fit(source())
    options = {"weighting": weighting, "checkpoint": tmp_path / "new" / "run.pt"}
    stop_after_one_epoch(monkeypatch, lambda: trainer(**options).fit(source(), resume=True))
    resumed = trainer(**options, random_state=None).fit(source(), resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.history_ == whole.history_
    assert (whole.history_[-1]["ess"] == 1) == (weighting in ("none", "offsets"))


def test_the_saved_sample_of_version_1_resumes(tmp_path):
    saved = torch.load(SAMPLE)
    resumed = regressor(epochs=3, checkpoint=shutil.copy(SAMPLE, tmp_path)).fit(
        table(), resume=True
    )
    assert len(saved["history"]) == 1 and resumed.history_[:1] == saved["history"]
    assert resumed.weigher_.steps == 30
    assert resumed.history_[-1]["loss"] < saved["history"][0]["loss"] / 10


def test_a_failed_save_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    path = Path(shutil.copy(SAMPLE, tmp_path))

    def full_disk(state, file):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        regressor(epochs=3, checkpoint=path).fit(table(), resume=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == SAMPLE.read_bytes()


def test_checkpoints_are_not_misused(tmp_path):
    path = Path(shutil.copy(SAMPLE, tmp_path))
    with pytest.raises(ValueError, match=r"exists\. Pass resume=True"):
        regressor(epochs=3, checkpoint=path).fit(table())
    with pytest.raises(ValueError, match="other data: rows is 300 there and 99 here"):
        regressor(epochs=3, checkpoint=path).fit(table(99), resume=True)
    with pytest.raises(ValueError, match=r"other optimizer: lr is 0\.05 there and 0\.5 here"):
        regressor(epochs=3, lr=0.5, checkpoint=path).fit(table(), resume=True)
    with pytest.raises(ValueError, match="other sample_weight"):
        regressor(epochs=3, checkpoint=path).fit(table(), sample_weight=range(300), resume=True)
    torch.save(torch.load(path) | {"version": 99}, path)
    with pytest.raises(ValueError, match="version 99"):
        regressor(epochs=3, checkpoint=path).fit(table(), resume=True)
    path.write_bytes(SAMPLE.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged"):
        regressor(epochs=3, checkpoint=path).fit(table(), resume=True)


def test_the_saved_sample_of_version_2_resumes(tmp_path):
    path = shutil.copy(SAMPLE.with_name("checkpoint-2.pt"), tmp_path)
    saved, data = torch.load(path), few_digits()
    options = {"weighting": "offsets", "scheduler_interval": "batch", "checkpoint": path}
    resumed = trainer(epochs=1, **options).fit(data, validation=data, resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), saved["best"], rtol=0, atol=0)
    resumed = trainer(**options).fit(data, validation=data, resume=True)
    assert resumed.history_[:1] == saved["history"] and len(resumed.history_) == 3
    assert torch.equal(resumed.offsets_, saved["offsets"])


@pytest.mark.parametrize("interval", ["epoch", "batch"])
def test_more_epochs_follow_the_longer_schedule(tmp_path, interval):
    def rates(epochs, path):
        def note(_):
            seen.append(torch.load(path)["optimizer"]["param_groups"][0]["lr"])

        seen, options = [], {"scheduler_interval": interval, "checkpoint": path, "callback": note}
        return regressor(epochs=epochs, **options).fit(table(), resume=True), seen

    short, longer, whole = (rates(n, tmp_path / name) for n, name in [(2, "a"), (6, "a"), (6, "b")])
    assert longer[1] == pytest.approx(whole[1][2:]) and longer[1][0] == pytest.approx(0.025)
    assert longer[0].history_[:2] == short[0].history_ and len(longer[0].history_) == 6
    with pytest.raises(ValueError, match="has done 6 epochs, and epochs is 3"):
        rates(3, tmp_path / "a")


def test_version_1_resumes_with_more_epochs(tmp_path):
    resumed = regressor(epochs=5, checkpoint=shutil.copy(SAMPLE, tmp_path))
    assert len(resumed.fit(table(), resume=True).history_) == 5


def test_numpy_scalars_among_the_options(tmp_path):
    options = {
        "optimizer": lambda parameters: torch.optim.SGD(parameters, np.float64(0.01)),
        "scheduler": lambda o: lr_scheduler.MultiStepLR(o, np.arange(1, 3), np.float32(0.5)),
        "weighting": np.str_("batch"),
        "random_state": np.int64(0),
    }
    path = tmp_path / "run.pt"
    regressor(epochs=1, checkpoint=path, **options).fit(table())
    assert torch.load(path)["optimizer"]["param_groups"][0]["lr"] == 0.005
    resumed = regressor(epochs=3, checkpoint=path, **options).fit(table(), resume=True)
    assert resumed.history_ == regressor(epochs=3, **options).fit(table()).history_

    old = torch.load(SAMPLE)  # version 1 kept them as they came
    old["optimizer"]["param_groups"][0]["eps"] = np.float64(1e-8)
    old["scheduler"]["T_max"] = np.int64(3)
    torch.save(old, path)
    assert len(regressor(epochs=3, checkpoint=path).fit(table(), resume=True).history_) == 3


def test_a_flipped_bit_is_noticed(tmp_path):
    content, path = bytearray(SAMPLE.read_bytes()), tmp_path / "run.pt"
    content[content.index(torch.load(SAMPLE)["model"]["0.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        regressor(epochs=3, checkpoint=path).fit(table(), resume=True)


def step_lr(gamma):
    return lambda optimizer: lr_scheduler.StepLR(optimizer, 1, gamma)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": None}, "scheduler: type is 'StepLR' there"),
        ({"scheduler": step_lr(0.9)}, "scheduler: gamma is 0.5 there and 0.9 here"),
        ({"scheduler_interval": "batch"}, "scheduler_interval"),
        ({"weigher": sf.torch.StableNetWeigher(4, min_ess=0.9)}, "weigher: min_ess is 0.3"),
        ({"weigher": sf.torch.StableNetWeigher(4, memory="queue")}, "weigher: memory is"),
        ({"weigher": sf.torch.StableNetWeigher(4, memory_size=9)}, "weigher's memory"),
    ],
)
def test_another_weigher_or_scheduler_is_refused(tmp_path, options, message):
    same = {"epochs": 1, "checkpoint": tmp_path / "run.pt", "scheduler": step_lr(0.5)}
    regressor(**same, weigher=sf.torch.StableNetWeigher(4)).fit(table())
    same["weigher"] = sf.torch.StableNetWeigher(4)
    regressor(**same).fit(table(), resume=True)
    with pytest.raises(ValueError, match=message):
        regressor(**same | options).fit(table(), resume=True)


def test_version_1_refuses_another_scheduler(tmp_path):
    foreign = regressor(epochs=3, checkpoint=shutil.copy(SAMPLE, tmp_path), scheduler=step_lr(0.5))
    with pytest.raises(ValueError, match="another scheduler"):
        foreign.fit(table(), resume=True)


def test_a_trainer_pickled_by_release_b0678ff_goes_on_working():
    """The sample is `regressor(**options).fit(table())`, saved whole with `torch.save`."""
    options = {"epochs": 1, "optimizer": torch.optim.Adam}
    old = torch.load(SAMPLE.with_name("trainer-b0678ff.pt"), weights_only=False)
    new, data = regressor(**options).fit(table()), table()
    assert old.weigher_.ess_ == pytest.approx(new.weigher_.ess_, abs=1e-3)
    torch.testing.assert_close(old.predict(data), new.predict(data), rtol=0, atol=1e-3)
    features = new.model[0](data.tensors[0])
    torch.testing.assert_close(old.weigher_(features), new.weigher_(features), rtol=0, atol=0.01)
    assert old.fit(data).history_[0] == pytest.approx(new.fit(data).history_[0], rel=1e-3)
