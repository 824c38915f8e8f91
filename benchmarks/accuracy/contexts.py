"""Context offsets on frozen embeddings of images and text, beside JTT and the true contexts.

    pip install ".[torch,images]" transformers
    python benchmarks/accuracy/contexts.py FOLDER --cache cache

FOLDER holds PACS, UTKFace and sorted_data_acl, which docs/results/contexts.md describes.
"""

import argparse
from functools import partial
from itertools import permutations, product
from pathlib import Path

import embedded
import numpy as np
from joblib import Memory
from pacs_probe import SPLITS, Probe, counted

import stablefit as sf

FOLDERS = {"pacs": "PACS", "reviews": "sorted_data_acl", "faces": "UTKFace"}
RIDGE = sf.ContextClassifier().alpha
N_TEST, N_LABELLED = 200, 100  # test rows of each class and context; rows with a known context


def skewed(y, contexts, seed, share, n_train=840, choices=None):
    """Each class has `share` of its training rows from a context of its own. The test is even.

    With `choices`, the seed picks the contexts to use from those.
    """
    rng = np.random.default_rng(seed)
    order = (
        rng.permutation(np.unique(contexts)) if choices is None else choices[seed % len(choices)]
    )
    shares = [share, *[(1 - share) / (len(order) - 1)] * (len(order) - 1)]
    train, test = [], []
    for label in np.unique(y):
        for context, part in zip(np.roll(order, -label), shares, strict=True):
            rows = rng.permutation(np.flatnonzero((y == label) & (contexts == context)))
            test.append(rows[:N_TEST])
            train.append(rows[N_TEST : N_TEST + round(part * n_train)])
    return np.concatenate(train), np.concatenate(test)


def at_random(y, contexts, seed):
    rows = np.random.default_rng(seed).permutation(len(y))
    return rows[:2000], rows[2000:4000]


def swapped(data):
    return data._replace(labels=data.contexts, contexts=data.labels)


PAIRS = list(permutations(range(4), 2))
TASKS = {  # name: the data, whether its contexts are the classes, and the split
    "Reviews, 95%, two categories": ("reviews", False, partial(skewed, share=0.95, choices=PAIRS)),
    "Reviews, 95%, four categories": ("reviews", False, partial(skewed, share=0.95)),
    "Reviews, no shift": ("reviews", False, partial(skewed, share=0.25)),
    "Reviews, the category as the class": ("reviews", True, at_random),
    "PACS, flexible": ("pacs", False, SPLITS["Flexible"]),
    "PACS, 90%": ("pacs", False, SPLITS["90%"]),
    "PACS, no shift": ("pacs", False, SPLITS["No shift"]),
    "PACS, the domain as the class": ("pacs", True, at_random),
    "Faces, 95%": ("faces", False, partial(skewed, share=0.95, n_train=1000)),
    "Faces, no shift": ("faces", False, partial(skewed, share=0.5, n_train=1000)),
}


def just_train_twice(probe):
    """JTT's predictions for each setting: the rows that a weak model gets wrong count for more."""
    for first_ridge in (0.3, 3):
        wrong = probe.predict(probe.X, ridge=first_ridge) != probe.y
        for weight, ridge in product((2, 6, 20), (RIDGE, 10 * RIDGE)):
            yield probe.predict(probe.X_test, weights=np.where(wrong, weight, 1), ridge=ridge)


def predictions(data, train, test, seed):
    """For each method, the predictions of each of its settings."""
    probe = Probe(data, train, test, seed, RIDGE)
    known = np.random.default_rng([seed, 1]).permutation(len(train)) < N_LABELLED

    def ours(contexts=None):
        model = sf.ContextClassifier().fit(
            probe.features, probe.y, contexts=contexts, style=probe.style
        )
        return [model.predict(data.features[test])]

    return {
        "Plain": [probe.predict(probe.X_test)],
        "Plain, tuned": [probe.predict(probe.X_test, ridge=r) for r in (0.003, 0.01, 0.03, 0.1)],
        "JTT, tuned": list(just_train_twice(probe)),
        "Offsets": ours(),
        f"With {N_LABELLED} contexts known": ours(np.where(known, probe.domains, -1)),
        "True contexts": [probe.predict(probe.X_test, **counted(probe, probe.domains))],
    }


def accuracies(predicted, data, test):
    """In percent: of all the test rows, and of the worst class in the worst context."""
    right, groups = predicted == data.labels[test], data.labels[test] * 100 + data.contexts[test]
    return 100 * right.mean(), 100 * min(right[groups == g].mean() for g in np.unique(groups))


def measure(data, split, seeds):
    """For each method, an array of (seeds, the two accuracies) at its best setting on the tests."""
    scores = {}
    for seed in seeds:
        train, test = split(data.labels, data.contexts, seed)
        for method, settings in predictions(data, train, test, seed).items():
            scores.setdefault(method, []).append([accuracies(p, data, test) for p in settings])
    return {
        method: max(np.swapaxes(values, 0, 1), key=lambda a: a[:, 0].mean())
        for method, values in scores.items()
    }


def cells(scores, figure):
    plain = scores["Plain"][:, figure]
    yield f"{plain.mean():.1f}"
    for values in list(scores.values())[1:]:
        gains = values[:, figure] - plain
        yield f"{gains.mean():+z.1f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", help="a folder for the embeddings")
    parser.add_argument("--seeds", type=int, default=12)
    given = parser.parse_args()
    memory, seeds = Memory(given.cache, verbose=0), range(2000, 2000 + given.seeds)
    sets = {
        name: memory.cache(getattr(embedded, name))(given.folder / FOLDERS[name])
        for name in FOLDERS
    }
    for number, (name, (source, swap, split)) in enumerate(TASKS.items()):
        scores = measure(swapped(sets[source]) if swap else sets[source], split, seeds)
        if number == 0:
            print(f"| | {' | '.join(scores)} |\n{'|---' * (1 + len(scores))}|")
        print(f"| {name} | {' | '.join(cells(scores, 0))} |", flush=True)
        if name == "Faces, 95%":
            print(f"| The same, for the worst group | {' | '.join(cells(scores, 1))} |")
