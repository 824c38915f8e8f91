"""Every weighting on PACS, beside class balancing and the oracle that knows the domains.

    pip install ".[torch,images]" transformers
    python benchmarks/accuracy/pacs.py PACS --cache pacs-cache

The folder is laid out as domain/class/image. With --cache, a run goes on where it was stopped.
"""

import argparse
import sys
import warnings
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import embedded
import numpy as np
import torch
from joblib import Memory
from pacs_probe import METHODS, REMEDIES, SPLITS, Probe, flexible, remedy
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import stablefit as sf

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from backbones import prepare, resnet

RESNET18, RESNET50 = "timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"
WEIGHTINGS = ["none", "offsets", "batch", "authors", "global", "context"]
SEEDS = {"frozen": 16, "remedies": 8, "trained": 3}


@cache
def images(folder, size):
    return sf.datasets.load_image_folder(
        folder, layout="pacs", transform=partial(prepare, size=size)
    )


@torch.no_grad()
def outputs(folder, size, model, stages):
    """What a backbone's first stages give for every image."""
    backbone = resnet(model, 0)[0][:stages] if model else nn.Sequential()
    return torch.cat([backbone(x) for x, *_ in DataLoader(images(folder, size), 32)]).numpy()


@cache
def embeddings(folder):
    return memory.cache(embedded.pacs)(Path(folder))


@cache
def stored(*arguments):
    return memory.cache(outputs)(*arguments)


@cache
def probe(folder, split, seed):
    data = embeddings(folder)
    return Probe(data, *SPLITS[split](data.labels, data.contexts, seed), seed)


def frozen(folder, split, seed, name):
    return probe(folder, split, seed).accuracy(**METHODS[name](probe(folder, split, seed)))


def remedied(folder, seed, name):
    return remedy(probe(folder, "Flexible", seed), REMEDIES[name])


def small_network():
    def block(before, after, stride):
        convolution = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU())

    stages = [nn.Sequential(block(w, 2 * w, 2), block(2 * w, 2 * w, 1)) for w in (16, 32, 64)]
    backbone = nn.Sequential(block(3, 16, 2), *stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return backbone.to(memory_format=torch.channels_last), 128


def trained(folder, seed, weighting, model, lr, epochs, wrong=0.0):
    """Accuracy on the flexible split: of a ResNet's last stage, or with no model from scratch."""
    size, frozen_stages = (96, 4) if model else (48, 0)
    data, rng = images(folder, size), np.random.default_rng([seed, 1])
    train, test = flexible(data.labels, data.contexts, seed)
    y = data.labels.copy()
    y[train] = (y[train] + rng.integers(1, 7, len(train)) * (rng.random(len(train)) < wrong)) % 7
    inputs = TensorDataset(
        torch.tensor(stored(folder, size, model, frozen_stages)), torch.tensor(y)
    )

    torch.manual_seed(seed)
    backbone, width = resnet(model, 1) if model else small_network()
    stages, head = backbone[frozen_stages:], nn.Linear(width, 7)
    options = {"weighting": weighting, "lr": lr, "epochs": epochs, "verbose": False}
    if weighting == "authors":
        weigher = sf.torch.StableNetWeigher(width, procedure="authors", random_state=seed)
        options |= {"weighting": "batch", "weigher": weigher}
    trainer = partial(sf.torch.StableNetTrainer, random_state=seed, **options)
    if model and weighting in ("offsets", "context"):  # these look at the frozen stages too
        trainer(backbone, head, cache_features=True).fit(replace(data, labels=y).subset(train))
    else:
        trainer(stages, head).fit(Subset(inputs, train))
    return 100 - 100 * trainer(stages, head).evaluate(Subset(inputs, test)).pooled


LAST_STAGE = {"lr": 1e-3, "epochs": 2}
TRAINED = {  # name: (options, weightings)
    "ResNet-18, last stage": (LAST_STAGE | {"model": RESNET18}, WEIGHTINGS),
    "The same, 10% wrong labels": (LAST_STAGE | {"model": RESNET18, "wrong": 0.1}, WEIGHTINGS[:2]),
    "ResNet-50, last stage": (LAST_STAGE | {"model": RESNET50}, WEIGHTINGS[:2]),
    "From scratch": ({"model": None, "lr": 3e-3, "epochs": 12}, WEIGHTINGS),
}


def row(*cells, header=False):
    print(f"| {' | '.join(cells)} |" + (f"\n{'|---' * len(cells)}|" if header else ""), flush=True)


def gain(scores, plain):
    """Plain training's accuracy, or the paired gain over it and the gain's standard error."""
    if scores is plain:
        return f"{np.mean(plain):.1f}"
    gains = np.subtract(scores, plain)
    return f"{gains.mean():+z.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


def frozen_table(folder, seeds):
    run, scores = memory.cache(frozen), {name: {split: [] for split in SPLITS} for name in METHODS}
    for split in SPLITS:
        for seed in seeds:
            for name in METHODS:
                scores[name][split].append(run(folder, split, seed, name))
            probe.cache_clear()
    row("", *SPLITS, header=True)
    for name, by_split in scores.items():
        row(name, *(gain(by_split[split], scores["Plain training"][split]) for split in SPLITS))


def remedies_table(folder, seeds):
    plain = [memory.cache(frozen)(folder, "Flexible", seed, "Plain training") for seed in seeds]
    row("", "Gain", "ESS", "Rare over common", "Loss left", "With the norm", header=True)
    for name in REMEDIES:
        scores, *others = np.transpose([memory.cache(remedied)(folder, s, name) for s in seeds])
        row(name, gain(scores, plain), *(f"{values.mean():z.2f}" for values in others))


def trained_table(folder, seeds):
    row("", "Plain training", *WEIGHTINGS[1:], header=True)
    for name, (options, weightings) in TRAINED.items():
        scores = [
            [memory.cache(trained)(folder, s, w, **options) for s in seeds] for w in weightings
        ]
        row(
            name, *(gain(one, scores[0]) for one in scores), *[""] * (len(WEIGHTINGS) - len(scores))
        )
        stored.cache_clear()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--tables", nargs="+", choices=SEEDS, default=list(SEEDS))
    parser.add_argument("--seeds", type=int, help=f"by default {SEEDS}")
    parser.add_argument("--first-seed", type=int, default=1000, help="defaults saw those below 100")
    parser.add_argument(
        "--cache", help="a folder for features and results; empty it after a change"
    )
    given = parser.parse_args()
    memory = Memory(given.cache, verbose=0)
    warnings.simplefilter("ignore", sf.exceptions.BalanceWarning)
    tables = {"frozen": frozen_table, "remedies": remedies_table, "trained": trained_table}
    for table in given.tables:
        count = given.seeds or SEEDS[table]
        print(f"\n{table}, {count} seeds\n")
        tables[table](given.folder, range(given.first_seed, given.first_seed + count))
