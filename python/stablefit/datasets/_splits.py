"""The NICO and StableNet splits. Each returns disjoint, sorted (train, test) rows."""

from collections.abc import Hashable, Iterable
from fractions import Fraction
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from stablefit._utils.types import Array, RandomSource
from stablefit._utils.validation import check_number, label_codes

Split = tuple[Array, Array]
Cells = dict[Hashable, Array]  # one class's rows in each of its contexts, shuffled


def split_proportional(
    labels: ArrayLike,
    contexts: ArrayLike,
    *,
    ratio: float = 5,
    test_ratio: float = 1,
    test_size: float = 0.3,
    random_state: RandomSource = None,
) -> Split:
    """NICO's proportional bias: each class has a dominant context, drawn at random.

    Within a class, that context has exactly `ratio` times as many training rows as each other one,
    and `test_ratio` times as many test rows. `test_size` of each context is set aside first. Each
    side is as large as its ratio allows, and the remaining rows go unused.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_proportional(labels, contexts, random_state=0)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([14, 14, 14, 70])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([30, 30, 30, 30])
    """
    rng = np.random.default_rng(random_state)
    train, test = [], []
    for label, cells in _cells_by_class(labels, contexts, rng).items():
        dominant = list(cells)[rng.integers(len(cells))]
        kept, held = _hold_out(cells, test_size)
        train += _at_ratio(kept, dominant, ratio, "ratio", label)
        test += _at_ratio(held, dominant, test_ratio, "test_ratio", label)
    return _finish(train, test)


def split_compositional(
    labels: ArrayLike,
    contexts: ArrayLike,
    *,
    n_contexts: int = 3,
    test_size: float = 0.3,
    random_state: RandomSource = None,
) -> Split:
    """NICO's compositional bias: each class trains on `n_contexts` of its contexts.

    They are drawn at random. The test rows are `test_size` of every context.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_compositional(labels, contexts, random_state=0)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([70, 70, 70,  0])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([30, 30, 30, 30])
    """
    check_number(n_contexts, "n_contexts", 1, integer=True)
    rng = np.random.default_rng(random_state)
    train, test = [], []
    for label, cells in _cells_by_class(labels, contexts, rng).items():
        if len(cells) < n_contexts:
            raise ValueError(f"n_contexts is {n_contexts}, but class {label!r} has {len(cells)}.")
        kept, held = (list(side.values()) for side in _hold_out(cells, test_size))
        train += [kept[i] for i in rng.permutation(len(kept))[:n_contexts]]
        test += held
    return _finish(train, test)


def split_combined(
    labels: ArrayLike,
    contexts: ArrayLike,
    *,
    n_contexts: int = 3,
    ratio: float = 5,
    random_state: RandomSource = None,
) -> Split:
    """NICO's combined bias: each class trains on `n_contexts` of its contexts, and one dominates.

    They are drawn at random. The dominant one has exactly `ratio` times as many rows as each
    other. The test has equally many rows from each context that the class did not train on.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_combined(labels, contexts, random_state=0)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([ 20, 100,  20,   0])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([  0,   0,   0, 100])
    """
    check_number(n_contexts, "n_contexts", 1, integer=True)
    rng = np.random.default_rng(random_state)
    train, test = [], []
    for label, cells in _cells_by_class(labels, contexts, rng).items():
        if len(cells) <= n_contexts:
            raise ValueError(
                f"n_contexts is {n_contexts}, but class {label!r} has {len(cells)}, and the test "
                "needs one."
            )
        order = [list(cells)[i] for i in rng.permutation(len(cells))]
        seen = {context: cells.pop(context) for context in order[:n_contexts]}
        train += _at_ratio(seen, order[0], ratio, "ratio", label)
        test += _at_ratio(cells, order[-1], 1, "ratio", label)
    return _finish(train, test)


def split_adversarial(
    labels: ArrayLike,
    contexts: ArrayLike,
    *,
    positive: Hashable | Iterable[Hashable],
    context: Hashable | Iterable[Hashable],
    test_size: float = 0.3,
    random_state: RandomSource = None,
) -> Split:
    """NICO's adversarial bias: `context` changes sides.

    In training it appears only outside the class `positive`, and in the test only inside it. Other
    contexts give `test_size` of their rows to the test. Either option may be a list.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_adversarial(labels, contexts, positive=0, context=3)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([70, 70, 70,  0])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([ 30,  30,  30, 100])
    """
    classes = _cells_by_class(labels, contexts, np.random.default_rng(random_state))
    positives, switching = _several(positive), _several(context)
    holders = {
        one: [label for label, cells in classes.items() if one in cells] for one in switching
    }
    for one, found in (holders or {None: []}).items():
        if not set(found) & set(positives) or not set(found) - set(positives):
            raise ValueError(
                f"context={one!r} must occur in the class positive={positive!r} and in another; "
                f"it occurs in {found}."
            )
    if unknown := set(positives) - set(classes):
        raise ValueError(f"positive names {unknown.pop()!r}, which is not among the labels.")
    train: list[Array] = []
    test: list[Array] = []
    for label, cells in classes.items():
        side = test if label in positives else train
        side += [cells.pop(one) for one in holders if one in cells]
        kept, held = _hold_out(cells, test_size)
        train += kept.values()
        test += held.values()
    return _finish(train, test)


def split_unbalanced(
    labels: ArrayLike,
    contexts: ArrayLike,
    *,
    target: Hashable,
    dominant: Hashable = None,
    ratio: float = 5,
    random_state: RandomSource = None,
) -> Split:
    """StableNet's unbalanced split: the domain `target` is the test, and the others are uneven.

    In every class the source `dominant`, drawn at random by default, has exactly `ratio` times as
    many training rows as each other source: 5:1:1 on four domains.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_unbalanced(labels, contexts, target=3, dominant=0)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([100,  20,  20,   0])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([  0,   0,   0, 100])
    """
    rng = np.random.default_rng(random_state)
    domains = label_codes(contexts, "contexts")[0].tolist()
    sources = [domain for domain in domains if domain != target]
    if not sources or target not in domains:
        raise ValueError(
            f"target must be one of two or more domains, {domains}; got {target!r}. "
            "For an image folder, use context_names.index(name)."
        )
    dominant = sources[rng.integers(len(sources))] if dominant is None else dominant
    if dominant not in sources:
        raise ValueError(f"dominant must be one of the sources, {sources}; got {dominant!r}.")
    train, test = [], []
    for label, cells in _cells_by_class(labels, contexts, rng).items():
        test += [cells.pop(target)] if target in cells else []
        train += _at_ratio(cells, dominant, ratio, "ratio", label)
    return _finish(train, test)


def split_flexible(
    labels: ArrayLike, contexts: ArrayLike, *, ratio: float = 5, random_state: RandomSource = None
) -> Split:
    """StableNet's flexible split: as `split_unbalanced`, but drawn for each class separately.

    Each class has its own target and dominant source.

    Examples
    --------
    >>> labels, contexts = np.divmod(np.arange(800) % 8, 4)  # 2 classes in 4 contexts
    >>> train, test = sf.datasets.split_flexible(labels, contexts, random_state=0)
    >>> np.bincount(contexts[train][labels[train] == 0], minlength=4)
    array([ 20,   0, 100,  20])
    >>> np.bincount(contexts[test][labels[test] == 0], minlength=4)
    array([  0, 100,   0,   0])
    """
    rng = np.random.default_rng(random_state)
    train, test = [], []
    for label, cells in _cells_by_class(labels, contexts, rng).items():
        if len(cells) < 2:
            raise ValueError(f"Class {label!r} has one context, and needs a source and a target.")
        target, dominant = [list(cells)[i] for i in rng.permutation(len(cells))[:2]]
        test.append(cells.pop(target))
        train += _at_ratio(cells, dominant, ratio, "ratio", label)
    return _finish(train, test)


@runtime_checkable
class _HasToList(Protocol):
    """An array, a Series or a tensor, or a scalar of one."""

    def tolist(self) -> object: ...


def _several(value: object) -> list[Hashable]:
    """One label or a collection of them, as a list of plain Python values."""
    value = value.tolist() if isinstance(value, _HasToList) else value
    return list(value) if isinstance(value, list | tuple | set | range) else [value]


def _cells_by_class(
    labels: ArrayLike, contexts: ArrayLike, rng: np.random.Generator
) -> dict[Hashable, Cells]:
    """For each class and each of its contexts, the rows in random order."""
    classes, class_codes = label_codes(labels, "labels")
    names, context_codes = label_codes(contexts, "contexts")
    if len(class_codes) != len(context_codes):
        raise ValueError(
            f"labels has {len(class_codes)} rows, but contexts has {len(context_codes)}."
        )
    order = np.lexsort((rng.random(len(class_codes)), context_codes, class_codes))
    starts = np.flatnonzero(np.diff(class_codes[order] * len(names) + context_codes[order])) + 1
    result: dict[Hashable, Cells] = {}
    for rows in np.split(order, starts):
        label, context = classes.item(class_codes[rows[0]]), names.item(context_codes[rows[0]])
        result.setdefault(label, {})[context] = rows
    return result


def _hold_out(cells: Cells, test_size: float) -> tuple[Cells, Cells]:
    """Split every cell into training and test rows."""
    check_number(test_size, "test_size", 0, 1)
    counts = {context: round(test_size * len(rows)) for context, rows in cells.items()}
    return (
        {context: cells[context][count:] for context, count in counts.items()},
        {context: cells[context][:count] for context, count in counts.items()},
    )


def _at_ratio(
    cells: Cells, dominant: Hashable, ratio: float, name: str, label: Hashable
) -> list[Array]:
    """The most rows that give the `dominant` context `ratio` times as many as each other one.

    `name` and `label`, the option and the class, are for messages.
    """
    check_number(ratio, name, 0.01, 10_000)
    major, minor = Fraction(float(ratio)).limit_denominator(100).as_integer_ratio()
    if list(cells) == [dominant]:
        return [cells[dominant]]
    proportions = dict.fromkeys(cells, minor) | {dominant: major}
    sizes = {context: len(cells.get(context, ())) for context in proportions}
    scarce = min(proportions, key=lambda context: sizes[context] // proportions[context])
    unit = sizes[scarce] // proportions[scarce]
    if unit == 0:
        raise ValueError(
            f"Class {label!r} has {sizes[scarce]} rows to draw on in context {scarce!r}, and "
            f"{name}={ratio} needs {proportions[scarce]}."
        )
    return [rows[: unit * proportions[context]] for context, rows in cells.items()]


def _finish(train: Iterable[Array], test: Iterable[Array]) -> Split:
    first, second = (np.sort(np.concatenate(list(side))) for side in (train, test))
    if len(first) == 0 or len(second) == 0:
        raise ValueError("One side of the split is empty; change test_size.")
    return first, second
