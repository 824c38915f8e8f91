"""Small networks and data sets for the trainer's tests."""

import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset

import stablefit as sf
from stablefit.torch import StableNetTrainer

WEIGHTINGS = ["batch", "global", "context", "none", "offsets"]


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


def table(n=300):
    X = torch.randn(n, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(X, X @ torch.tensor([1.0, -2, 0]), torch.arange(n) % 2)


def regressor(**options):
    torch.manual_seed(0)
    options = {"task": "regression", "lr": 0.05, "batch_size": 32, "random_state": 0} | options
    return StableNetTrainer(nn.Linear(3, 4), nn.Linear(4, 1), **options)


def few_digits():
    return Subset(digits(random_state=0), range(257))  # a last batch of one row
