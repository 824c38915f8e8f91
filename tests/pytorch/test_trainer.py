import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import stablefit as sf
from stablefit.torch import StableNetTrainer
from stablefit.torch._context import context_features

WEIGHTINGS = ["batch", "global", "context", "none"]
SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint-1.pt"


def digits(*arguments, **options):
    return TensorDataset(
        *map(torch.from_numpy, sf.datasets.make_context_digits(*arguments, **options))
    )


def network(width=4, dropout=0.1):
    torch.manual_seed(0)
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, stride=2, padding=1), nn.BatchNorm2d(b), nn.ReLU())
        for a, b in [(3, width), (width, 2 * width)]
    ]
    hidden = nn.Flatten(), nn.Dropout(dropout), nn.Linear(8 * width, 4 * width), nn.ReLU()
    return nn.Sequential(*blocks, *hidden), nn.Linear(4 * width, 10)


def trainer(**options):
    return StableNetTrainer(*network(), **{"epochs": 3, "random_state": 0, "lr": 0.01} | options)


@pytest.fixture(scope="module")
def data():
    return Subset(digits(random_state=0), range(257))  # a last batch of one row


def table(n=300):
    X = torch.randn(n, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(X, X @ torch.tensor([1.0, -2, 0]), torch.arange(n) % 2)


def regressor(**options):
    torch.manual_seed(0)
    options = {"task": "regression", "lr": 0.05, "batch_size": 32, "random_state": 0} | options
    return StableNetTrainer(nn.Linear(3, 4), nn.Linear(4, 1), **options)


def test_weights_help_where_the_context_changes():
    train, test = digits(random_state=0), digits("test", bias=0.1, random_state=1)
    options = {"epochs": 30, "lr": 3e-3, "random_state": 0}
    fits = {
        weighting: StableNetTrainer(*network(16, 0), weighting=weighting, **options).fit(train)
        for weighting in WEIGHTINGS
    }
    assert fits["context"].evaluate(test).mean < fits["none"].evaluate(test).mean - 0.05
    # Decorrelation gains too little to show on one seed, but it must favour the unusual rows.
    images, labels, contexts = train.tensors
    features = fits["batch"].model[0](images).split(128)
    for weights in (fits["global"].weights_, torch.cat([*map(fits["batch"].weigher_, features)])):
        assert weights[labels != contexts].mean() > 1.5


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
def test_resuming_is_exact(data, tmp_path, monkeypatch, weighting, loader):
    def source():
        generator = torch.Generator().manual_seed(1)
        return DataLoader(data, 50, shuffle=True, generator=generator) if loader else data

    whole = trainer(weighting=weighting).fit(source())
    options = {"weighting": weighting, "checkpoint": tmp_path / "new" / "run.pt"}
    stop_after_one_epoch(monkeypatch, lambda: trainer(**options).fit(source(), resume=True))
    resumed = trainer(**options, random_state=None).fit(source(), resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.history_ == whole.history_
    assert (whole.history_[-1]["ess"] == 1) == (weighting == "none")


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


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_regression_and_evaluation(weighting):
    data = table()
    fitted = regressor(weighting=weighting, context_layers=[""]).fit(data)
    X, y, environments = data.tensors
    errors = fitted.evaluate(data)
    expected = sf.metrics.environment_errors(y, fitted.predict(TensorDataset(X)), environments)
    assert errors == expected and errors.worst < 0.1
    odd = fitted.evaluate({"odd": DataLoader(data, 7, sampler=range(1, 300, 2))})
    assert odd.errors == {"odd": pytest.approx(errors.errors[1], abs=1e-5)}


def test_sample_weight_follows_rows_through_a_shuffling_loader_with_workers():
    X, y, odd = table().tensors
    loader = DataLoader(TensorDataset(X, y + 50 * odd), 100, shuffle=True, num_workers=1)
    fitted = regressor(weighting="none", epochs=30).fit(loader, sample_weight=1 - odd)
    assert fitted.evaluate(TensorDataset(X, y)).errors["all"] < 0.1


def test_float64_data_suits_a_float32_model():
    data = TensorDataset(*(tensor.double() for tensor in table().tensors))
    assert regressor().fit(data).evaluate(data).worst < 0.1


def test_streams():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(table())

    assert regressor().fit(Stream()).evaluate(Stream()).worst < 0.1
    with pytest.raises(ValueError, match="IterableDataset"):
        regressor(weighting="global").fit(Stream())


def test_global_random_state_is_left_alone(data):
    untrained, state = trainer(), torch.get_rng_state()
    untrained.fit(data)
    assert torch.equal(torch.get_rng_state(), state)


def test_default_context_layer_is_the_first_block(data):
    backbone, x = network()[0].eval(), data[:5][0]
    expected = torch.cat([backbone[:end](x).mean(dim=(2, 3)) for end in (1, 2)], dim=1)
    torch.testing.assert_close(context_features(backbone, x, None), expected[:, :4])
    torch.testing.assert_close(context_features(backbone, x, ["0", "1"]), expected)


def test_a_bad_row_is_named_before_it_reaches_the_parameters():
    data, model = table(), regressor()
    data.tensors[0][17, 0] = np.nan
    with pytest.raises(ValueError, match=r"not finite in epoch 1.* row 17"):
        model.fit(data)
    assert all(parameter.isfinite().all() for parameter in model.model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weighting": "rff"}, "weighting must be one of"),
        ({"weighting": "context"}, "context_layers"),
        ({"weighting": "context", "context_layers": ["nope"]}, "context_layers"),
        ({"weigher": sf.Decorrelator()}, "must be a StableNetWeigher"),
        ({"task": "classification"}, 'task="regression"'),
        ({"loss": lambda scores, y: (scores - y).mean()}, "one value for each row"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit(table())
