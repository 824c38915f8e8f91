"""The trainer with the loaders, modules and optimizers that people already have."""

import os
import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Dataset, TensorDataset

import stablefit as sf
from stablefit.torch import StableNetTrainer
from training import WEIGHTINGS, few_digits, regressor, table, trainer


def assert_same_model(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)


SAMPLERS = {
    "subset": lambda: {"sampler": torch_data.SubsetRandomSampler(range(150)), "batch_size": 50},
    "weighted": lambda: {
        "sampler": torch_data.WeightedRandomSampler([1] * 150 + [0] * 107, 100),
        "batch_size": 50,
    },
    "batches": lambda: {"batch_sampler": torch.arange(150).view(3, 50).tolist()},
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_rows_outside_the_sampler_do_not_count(weighting, sampler):
    images, labels, _ = few_digits()[:]
    fits = []
    for outside in (1, 0):
        X, y, weights = images.clone(), labels.clone(), torch.full((257,), 0.5)
        if outside:
            X[150:], y[150:], weights[150:] = 1 - X[150:], -1, 0
        loader = DataLoader(TensorDataset(X, y), **SAMPLERS[sampler]())
        fits.append(trainer(weighting=weighting, epochs=1).fit(loader, sample_weight=weights))
    assert_same_model(*fits)


class Normalising(DataLoader):
    def __iter__(self):
        return (((x - 100) / 8, *rest) for x, *rest in super().__iter__())


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_subclass_of_the_loader_is_the_one_that_runs(weighting):
    images, labels, _ = few_digits()[:]
    raw = 8 * images + 100
    loaders = [
        Normalising(TensorDataset(raw, labels), 64, shuffle=True),
        DataLoader(TensorDataset((raw - 100) / 8, labels), 64, shuffle=True),
    ]
    assert_same_model(*(trainer(weighting=weighting, epochs=1).fit(loader) for loader in loaders))


def sorting(items):
    items.sort(key=lambda item: float(item[0][0]))
    return torch_data.default_collate(items)


class Sorting(DataLoader):
    def __iter__(self):
        return ([x[y.argsort()], y.sort().values] for x, y, _ in super().__iter__())


class Prebuilt(DataLoader):
    def __iter__(self):
        return iter(DataLoader(self.dataset, 30))


class Skipping(DataLoader):
    def __iter__(self):
        return iter(list(super().__iter__())[1:])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(DataLoader, collate_fn=sorting), "changes the order"),
        (Sorting, "changes the order"),
        (partial(DataLoader, collate_fn=lambda items: sorting(items[1:])), "leaves out rows"),
        (Prebuilt, "does not follow its batch_sampler"),
        (Skipping, "leaves out rows"),
    ],
)
def test_a_loader_that_loses_track_of_rows_trains_or_is_told(make, message):
    loader = make(table(), 30)
    assert regressor().fit(loader).evaluate(table()).worst < 0.1
    with pytest.raises(ValueError, match=message):
        regressor().fit(loader, sample_weight=torch.ones(300))


def test_a_collate_that_pads_and_augments_is_accepted():
    def noisy(items):
        x, y, _ = torch_data.default_collate(items)
        return x + 0.01 * torch.randn_like(x), y

    loader = DataLoader(table(), 30, collate_fn=noisy)
    assert regressor().fit(loader, sample_weight=torch.ones(300)).evaluate(table()).worst < 0.1


class InBatches(Dataset):
    """Serves whole batches only, and the number of the process that fetched each."""

    def __len__(self):
        return 300

    def __getitem__(self, row):
        raise AssertionError("fetched alone")

    def __getitems__(self, rows):
        return [(x, torch.tensor(float(os.getpid() % 1000))) for x in table()[rows][0]]


@pytest.mark.parametrize("weights", [None, torch.ones(300)], ids=["plain", "by row"])
def test_samplers_fetching_and_workers_are_as_in_plain_torch(weights):
    epochs, workers = [], set()

    class Noting(torch_data.DistributedSampler):
        def set_epoch(self, epoch):
            epochs.append(epoch)

    def loss(scores, targets):
        workers.update(targets.tolist())
        return scores[:, 0].square()

    sampler = torch_data.BatchSampler(Noting(InBatches(), 1, 0), 150, drop_last=False)
    # Only a forked worker knows a test module's classes, and from Python 3.14 that is no default.
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "fork"}
    loader = DataLoader(InBatches(), batch_sampler=sampler, **options)
    regressor(epochs=3, loss=loss).fit(loader, sample_weight=weights)
    assert epochs == [0, 1, 2] and len(workers) == 1


def smoothed(amount):
    return lambda scores, y: cross_entropy(scores, y, reduction="none", label_smoothing=amount)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("batch_size", 128, 127),
        ("random_state", 0, 1),
        ("loss", None, smoothed(0.1)),
        ("loss", smoothed(0.1), smoothed(0.2)),
        ("loss", smoothed(0.1), lambda scores, y: scores.square().sum(dim=1)),
        ("loss", *(partial(cross_entropy, reduction="none", label_smoothing=s) for s in (0, 0.1))),
        ("loss", *(nn.CrossEntropyLoss(s * torch.ones(10), reduction="none") for s in (1, 2))),
    ],
)
def test_another_run_is_not_resumed(tmp_path, name, first, second):
    def fit(value, epochs):
        options = {"checkpoint": tmp_path / "run.pt", "epochs": epochs, name: value}
        return trainer(**options).fit(few_digits(), resume=True)

    fit(first, 1)
    with pytest.raises(ValueError, match=f"other {name}"):
        fit(second, 2)
    assert len(fit(first, 2).history_) == 2


def test_a_checkpoint_at_a_url(tmp_path, monkeypatch):
    fsspec = pytest.importorskip("fsspec")
    monkeypatch.chdir(tmp_path)
    url = f"memory://{tmp_path.name}/c.pt"
    first = regressor(epochs=1, checkpoint=url).fit(table())
    assert fsspec.filesystem("memory").exists(url) and not list(tmp_path.iterdir())
    resumed = regressor(epochs=2, checkpoint=url).fit(table(), resume=True)
    assert resumed.history_[:1] == first.history_ and len(resumed.history_) == 2


def test_lbfgs(tmp_path):
    lbfgs = partial(torch.optim.LBFGS, line_search_fn="strong_wolfe")
    options = {"optimizer": lbfgs, "batch_size": 300, "checkpoint": tmp_path / "run.pt"}
    fitted = regressor(epochs=1, **options).fit(table())
    assert fitted.evaluate(table()).worst < 0.01 and fitted.weigher_.steps == 1
    assert len(regressor(epochs=2, **options).fit(table(), resume=True).history_) == 2
    with pytest.raises(ValueError, match="LBFGS cannot work with"):
        regressor(optimizer=lbfgs, autocast=torch.float16).fit(table())


def test_lazy_modules_are_built_from_the_seed():
    def fit():
        options = {"task": "regression", "lr": 0.05, "batch_size": 32, "random_state": 0}
        return StableNetTrainer(nn.LazyLinear(4), nn.LazyLinear(1), **options).fit(table())

    assert_same_model(first := fit(), fit())
    assert first.evaluate(table()).worst < 0.1


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(3, 4)
        self.seen = {"batches": 0}

    def forward(self, x):
        self.seen["batches"] += self.training
        return super().forward(x)

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state


def test_extra_state_is_that_of_the_best_epoch(tmp_path):
    X, y, _ = table().tensors
    for resume in (False, True):
        options = {"task": "regression", "batch_size": 100, "lr": 0.05, "epochs": 9}
        fitted = StableNetTrainer(Counting(), nn.Linear(4, 1), checkpoint=tmp_path / "c", **options)
        fitted.fit(table(), validation=TensorDataset(X, -y), resume=resume)
        assert fitted.model[0].seen == {"batches": 3 * (fitted.best_epoch_ + 1)}
        assert fitted.best_epoch_ < 8


@pytest.mark.parametrize("weighting", WEIGHTINGS)
def test_a_fitted_trainer_can_be_pickled(weighting):
    data = few_digits()
    fitted = trainer(weighting=weighting, epochs=1).fit(data)
    loaded = pickle.loads(pickle.dumps(fitted))
    assert torch.equal(loaded.predict(data), fitted.predict(data))
    assert_same_model(loaded.fit(data), fitted.fit(data))


class Text(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.words = nn.Embedding(20, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.recurrent = nn.GRU(8, 3, batch_first=True, bidirectional=True)
        self.convolution = nn.Conv1d(6, 8, 1)

    def outputs(self, tokens):
        """Each layer's, as (batch, tokens, channels)."""
        axis = 0 if self.block.self_attn.batch_first else 1
        words = self.words(tokens)
        block = self.block(words.transpose(0, axis)).transpose(0, axis)
        recurrent = self.recurrent(block)[0]
        return words, block, recurrent, self.convolution(recurrent.mT).mT

    def forward(self, tokens):
        return self.outputs(tokens)[-1].mean(dim=1)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("n_tokens", [5, 8, 11])
def test_style_is_taken_over_the_tokens(batch_first, n_tokens):
    model, tokens = Text(batch_first).eval(), torch.randint(20, (5, n_tokens))
    names = ["words", "block", "recurrent", "convolution"]
    for name, output in zip(names, model.outputs(tokens), strict=True):
        expected = torch.cat([output.mean(dim=1), output.std(dim=1, correction=0)], dim=1)
        style = sf.torch.style_statistics(model, tokens, layers=[name])
        torch.testing.assert_close(style, expected, rtol=1e-4, atol=1e-5)
