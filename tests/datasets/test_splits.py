from functools import partial

import numpy as np
import pytest

from stablefit import datasets

LABELS, CONTEXTS = np.repeat(list("abc"), 400), np.tile(range(4), 300)
SPLITS = {
    "proportional": datasets.split_proportional,
    "compositional": partial(datasets.split_compositional, n_contexts=2),
    "combined": partial(datasets.split_combined, n_contexts=2),
    "adversarial": partial(datasets.split_adversarial, positive="b", context=3),
    "unbalanced": partial(datasets.split_unbalanced, target=0, dominant=2),
    "flexible": datasets.split_flexible,
}


def counts(name, **options):
    """For each side, rows by class and context."""
    sides = SPLITS[name](LABELS, CONTEXTS, random_state=0, **options)
    return [np.bincount(rows // 400 * 4 + rows % 4, minlength=12).reshape(3, 4) for rows in sides]


@pytest.mark.parametrize("split", SPLITS.values(), ids=SPLITS)
def test_seeded_and_disjoint(split):
    first, again, other = (
        np.concatenate(split(LABELS, CONTEXTS, random_state=s)) for s in (0, 0, 1)
    )
    assert len(set(first)) == len(first)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_proportional():
    train, test = counts("proportional")
    assert np.sort(train).tolist() == [[14, 14, 14, 70]] * 3 and np.all(test == 30)
    train, test = counts("proportional", test_ratio=0.2)
    assert np.array_equal(test, np.where(train == 70, 6, 30))


def test_compositional():
    train, test = counts("compositional")
    assert np.sort(train).tolist() == [[0, 0, 70, 70]] * 3 and np.all(test == 30)


def test_adversarial():
    train, test = counts("adversarial")
    assert (train[:, 3].tolist(), test[:, 3].tolist()) == ([100, 0, 100], [0, 100, 0])
    assert np.all(train[:, :3] == 70) and np.all(test[:, :3] == 30)


def test_adversarial_takes_lists():
    train, test = counts("adversarial", positive=["a", "b"], context=[2, 3])
    assert train[:, 2:].tolist() == [[0, 0], [0, 0], [100, 100]]
    assert test[:, 2:].tolist() == [[100, 100], [100, 100], [0, 0]]
    split = partial(SPLITS["adversarial"], random_state=0)
    assert np.array_equal(split(list(LABELS), list(CONTEXTS))[0], split(LABELS, CONTEXTS)[0])


def test_combined():
    train, test = counts("combined")
    assert np.sort(train).tolist() == [[0, 0, 20, 100]] * 3
    assert np.array_equal(test, 100 * (train == 0))


def test_unbalanced():
    train, test = counts("unbalanced")
    assert (train.tolist(), test.tolist()) == ([[0, 20, 100, 20]] * 3, [[100, 0, 0, 0]] * 3)


def test_flexible():
    train, test = counts("flexible")
    assert np.sort(train).tolist() == [[0, 20, 20, 100]] * 3
    assert np.array_equal(test, 100 * (train == 0)) and len(set(test.argmax(axis=1))) > 1


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("proportional", {"ratio": 500}),
        ("proportional", {"test_size": 2}),
        ("compositional", {"n_contexts": 9}),
        ("combined", {"n_contexts": 4}),
        ("compositional", {"test_size": 0}),
        ("adversarial", {"context": 9}),
        ("unbalanced", {"target": 9}),
        ("unbalanced", {"dominant": 0}),
    ],
)
def test_bad_options_are_named(name, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        counts(name, **option)
