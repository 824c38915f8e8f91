"""Every weighting on the image and tabular shortcut tasks, beside an oracle and a baseline.

python benchmarks/accuracy/stablenet.py
"""

import argparse
from functools import partial

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import nn
from torch.utils.data import TensorDataset

import stablefit as sf

FIRST_SEED = 1000  # no default was chosen on these


def dataset(X, y):
    return TensorDataset(torch.as_tensor(X, dtype=torch.float32), torch.as_tensor(y))


class Images:
    """Digits on coloured backgrounds. `bias` and `noise` make the cases where weights hurt."""

    epochs, lr = 100, 3e-3

    def __init__(self, seed, bias=0.9, noise=0.0):
        self.X, self.y, contexts = sf.datasets.make_context_digits(bias=bias, random_state=seed)
        self.oracle = 0.1 / np.where(contexts == self.y, bias, (1 - bias) / 9)
        rng = np.random.default_rng([seed, 1])
        self.y = (
            self.y + rng.integers(1, 10, len(self.y)) * (rng.random(len(self.y)) < noise)
        ) % 10
        make = partial(sf.datasets.make_context_digits, "test", random_state=rng)
        self.tests = {
            "same": dataset(*make(bias=bias)[:2]),
            "uniform": dataset(*make(bias=0.1)[:2]),
        }

    @staticmethod
    def network():
        blocks = [
            nn.Sequential(nn.Conv2d(a, b, 3, stride=2, padding=1), nn.BatchNorm2d(b), nn.ReLU())
            for a, b in [(3, 16), (16, 32)]
        ]
        return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128, 64), nn.ReLU()), nn.Linear(
            64, 10
        )


class Table:
    epochs, lr = 150, 0.01

    def __init__(self, seed):
        make = partial(
            sf.datasets.make_nonlinear_shortcut, random_state=np.random.default_rng(seed)
        )
        self.X, self.y = make()
        self.tests = {"same": dataset(*make(10_000)), "uniform": dataset(*make(10_000, bias=0))}

    @staticmethod
    def network():
        return nn.Sequential(nn.Linear(8, 4), nn.ReLU()), nn.Linear(4, 2)


def train(task, seed, weighting="none", sample_weight=None, epochs=None, **options):
    torch.manual_seed(seed)
    trainer = sf.torch.StableNetTrainer(
        *task.network(),
        weighting=weighting,
        epochs=epochs or task.epochs,
        lr=task.lr,
        random_state=seed,
        verbose=False,
        **options,
    )
    return trainer.fit(dataset(task.X, task.y), sample_weight=sample_weight)


def low_confidence(task, seed):
    """Give half the weight to the tenth of the rows that a briefly trained model fits worst."""
    X, y = dataset(task.X, task.y).tensors
    pilot = train(task, seed, epochs=3).model.eval()
    with torch.no_grad():
        losses = nn.functional.cross_entropy(pilot(X), y, reduction="none")
    return train(task, seed, sample_weight=1 + 8.0 * (losses > losses.quantile(0.9)).numpy())


def input_weights(task, seed, **options):
    weigher = sf.Decorrelator(min_ess=0.2, random_state=seed, verbose=False, **options)
    return train(task, seed, sample_weight=weigher.fit(task.X).weights_)


def oracle(task, seed):
    if isinstance(task, Images):
        return train(task, seed, sample_weight=task.oracle)
    task.X[:, 5:] = np.random.default_rng(seed).permutation(task.X[:, 5:])
    return train(task, seed)


TASKS = {
    "Images": Images,
    "Images, no shift": partial(Images, bias=0.1),
    "Images, 10% wrong labels": partial(Images, noise=0.1),
    "Table": Table,
}
METHODS = {  # name: (function, the tasks that it applies to)
    "ERM": (train, ""),
    "ERM, twice the epochs": (lambda task, seed: train(task, seed, epochs=2 * task.epochs), ""),
    '`"batch"`': (partial(train, weighting="batch"), ""),
    '`"global"`': (partial(train, weighting="global"), ""),
    '`"context"`': (partial(train, weighting="context"), "Images"),
    '`"offsets"`': (partial(train, weighting="offsets"), "Images"),
    "RFF weights on the inputs": (partial(input_weights, features="rff"), "Table"),
    "Linear weights on the inputs": (partial(input_weights, features="linear"), "Table"),
    "Low-confidence baseline": (low_confidence, ""),
    "Oracle": (oracle, ""),
}


def accuracy(make_task, method, seed):
    torch.set_num_threads(1)
    task = make_task(seed)
    errors = method(task, seed).evaluate(task.tests).errors
    return 100 - 100 * np.array([errors["uniform"], errors["same"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--methods", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    parallel, erm, tasks = Parallel(options.jobs), {}, options.tasks
    print(f"| | {' | '.join(tasks)} |\n{'|---' * (len(tasks) + 1)}|")
    for name, (method, prefix) in METHODS.items():
        if name != "ERM" and not any(part in name for part in options.methods):
            continue
        cells = dict.fromkeys(tasks, "")
        for task in filter(lambda task: task.startswith(prefix), tasks):
            scores = np.array(parallel(delayed(accuracy)(TASKS[task], method, s) for s in seeds))
            if name == "ERM":
                erm[task] = scores
                cells[task] = "{:.1f} / {:.1f}".format(*scores.mean(axis=0))
            else:
                gains = scores - erm[task]
                (uniform, same), error = (
                    gains.mean(axis=0),
                    gains[:, 0].std(ddof=1) / len(seeds) ** 0.5,
                )
                cells[task] = f"{uniform:+z.1f} ± {error:.1f} / {same:+z.1f}"
        print(f"| {name} | {' | '.join(cells.values())} |", flush=True)
