"""Find the columns that give the target away.

These tests read the input's own columns, with NaN for a missing value and a code for a label. They
work on ranks, so neither a change of scale nor an outlier matters. A quick statistic on a few
hundred rows screens every column, and a small tree on all the rows decides.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from stablefit._solvers.evidence import limits
from stablefit._solvers.evidence.formulas import find_formulas
from stablefit._solvers.evidence.standardised import has_enough_rows
from stablefit._utils.types import Array
from stablefit._utils.validation import members

How = Literal["values", "range", "steps", "missing", "formula"]


class Leak(NamedTuple):
    columns: list[int]
    how: How
    r_squared: float


@dataclass(frozen=True)
class RawRows:
    """Rows in random order, so that nothing in them decides how ties are sorted."""

    values: Array  # (rows, columns)
    is_category: Array  # for each column
    target: Array  # numbers. For classes that are not numbers, their codes
    labels: bool  # whether the target holds classes

    @cached_property
    def screened(self) -> Array:
        """The rows of the screen. Classes get equal shares, since a rare one matters as much."""
        size = max(limits.SCREEN_ROWS, limits.ROWS_PER_TERM * self.values.shape[1])
        if not self.labels:
            return np.arange(min(size, len(self.target)))
        classes = members(_codes(self.target))
        each = max(size // len(classes), limits.LEAST_VALUES)
        return np.sort(np.concatenate([rows[:each] for rows in classes]))

    def as_numbers(self, column: int) -> Array:
        """The column, with each label replaced by the mean target of the rows that have it."""
        values = self.values[:, column]
        if not self.is_category[column]:
            return values
        codes = np.nan_to_num(values + 1).astype(np.intp)
        counts = np.bincount(codes)
        if not has_enough_rows(len(codes), int(np.count_nonzero(counts))):
            return np.zeros(len(codes))  # identifiers, which fit any target
        means = np.bincount(codes, self.target) / np.maximum(counts, 1)
        return np.where(codes > 0, means[codes], np.nan)


def find_leaks(rows: RawRows) -> list[Leak]:
    """Each column is named once, by the first test that finds it."""
    if not _can_be_tested(rows.target):
        return []
    leaks: list[Leak] = []
    for test in (_missing_alone, _formulas, _single_columns, _missing_together):
        named = [j for leak in leaks for j in leak.columns]
        leaks += test(rows, np.setdiff1d(np.arange(rows.values.shape[1]), named))
    return leaks


def _can_be_tested(target: Array) -> bool:
    return has_enough_rows(len(target), limits.ROWS_PER_TERM) and target.min() < target.max()


def _single_columns(rows: RawRows, columns: Array) -> Iterator[Leak]:
    """Each is tested on the rows where it has a value."""
    if not len(columns):
        return
    for j, predicts, follows in zip(columns.tolist(), *_screen(rows, columns), strict=True):
        if max(predicts, follows) <= (1 / 2 if rows.labels else limits.ONE_SIDED_LEAK):
            continue
        values = rows.as_numbers(j)
        present = ~np.isnan(values)
        values, target = values[present], rows.target[present]
        if not _can_be_tested(target):
            continue
        if predicts > limits.ONE_SIDED_LEAK:
            at = slice(None if rows.labels else limits.SCREEN_ROWS)  # a rare class needs all rows
            if (fit := _tree(values[at, None], target[at], rows.labels)[0]) > limits.LEAK:
                yield Leak([j], "values", fit)
                continue
        if rows.labels:
            if (fit := _class_ranges(values, target)) > limits.ONE_SIDED_LEAK:
                yield Leak([j], "range", fit)
        elif 1 < len(np.unique(values)) < limits.LEAST_VALUES:
            fit = _tree(target[:, None], values, labels=True)[0]
            if fit > limits.LEAK:
                yield Leak([j], "steps", fit)


def _screen(rows: RawRows, columns: Array) -> tuple[Array, Array]:
    """Two rough R² for each column: of the target given it, and of it given a numeric target.

    With the rows sorted by a good predictor, neighbours differ far less than random rows do.
    """
    sample = np.array([rows.as_numbers(j)[rows.screened] for j in columns])
    target, order = rows.target[rows.screened], np.argsort(sample, axis=1)
    present = ~np.isnan(np.take_along_axis(sample, order, axis=1)[:, 1:])  # NaN is sorted last
    if rows.labels:
        differences, follows = np.diff(target[order]) != 0, np.zeros(len(columns))
        by_chance = 1 - np.square(np.bincount(_codes(target)) / len(target)).sum()
    else:
        ranks = _ranks(target)
        differences, by_chance = np.square(np.diff(ranks[order])), 2 * ranks.var()
        changes = np.count_nonzero(np.abs(np.diff(sample)) > 0, axis=1)
        in_order = np.count_nonzero(np.abs(np.diff(sample[:, np.argsort(target)])) > 0, axis=1)
        follows = (changes - in_order) / np.maximum(changes, 1)
    expected = by_chance * present.sum(axis=1)
    return (expected - (differences * present).sum(axis=1)) / (expected + 1e-300), follows


def _missing_flags(rows: RawRows, columns: Array) -> tuple[RawRows, Array]:
    """A table of flags for the columns that lack some values, and those columns."""
    missing = np.isnan(rows.values)
    columns = np.intersect1d(columns, np.flatnonzero(missing.any(axis=0)))
    flags = missing[:, columns].astype(np.float32)
    return replace(rows, values=flags, is_category=np.zeros(len(columns), bool)), columns


def _missing_alone(rows: RawRows, columns: Array) -> Iterator[Leak]:
    flags, columns = _missing_flags(rows, columns)
    for leak in _single_columns(flags, np.arange(len(columns))):
        yield Leak(columns[leak.columns].tolist(), "missing", leak.r_squared)


def _missing_together(rows: RawRows, columns: Array) -> Iterator[Leak]:
    flags, columns = _missing_flags(rows, columns)
    if len(columns) > 1:
        importances = _tree(flags.values[rows.screened], rows.target[rows.screened], rows.labels)[1]
        used = importances > 1 - limits.LEAK
        if (
            used.any()
            and (fit := _tree(flags.values[:, used], rows.target, rows.labels)[0]) > limits.LEAK
        ):
            yield Leak(columns[used].tolist(), "missing", fit)


def _formulas(rows: RawRows, columns: Array) -> Iterator[Leak]:
    columns = columns[~rows.is_category[columns]]
    values = rows.values[rows.screened][:, columns].astype(np.float64)
    for used, fit in find_formulas(values, rows.target[rows.screened]):
        yield Leak(columns[used].tolist(), "formula", fit)


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _ranks(values: Array) -> Array:
    codes = _codes(values)
    counts = np.bincount(codes)
    return (np.cumsum(counts) - counts / 2)[codes]


def _tree(X: Array, target: Array, labels: bool) -> tuple[float, Array]:
    """The R² of a small tree for the classes or the ranks of `target`, and each column's part."""
    if labels:
        codes = _codes(target)
        scores = codes[:, None] == np.arange(codes.max() + 1)
    else:
        scores = _ranks(target)[:, None]
    tree = DecisionTreeRegressor(
        max_leaf_nodes=max(limits.LEAST_VALUES, 2 * scores.shape[1]),
        min_samples_leaf=limits.ROWS_PER_TERM,
        random_state=0,
    ).fit(np.apply_along_axis(_codes, 0, X), scores)
    squares = tree.tree_.impurity * tree.tree_.n_node_samples
    left = squares[tree.tree_.children_left < 0].sum()
    return float(1 - left / squares[0]) if squares[0] else 0.0, tree.feature_importances_


def _class_ranges(values: Array, target: Array) -> float:
    """How well every class but one is told by whether a value is in that class's range, as an R².

    A column that is filled in for one outcome only, such as the spending on a card that was
    granted, is exact on one side and not on the other.
    """
    classes = [values[at] for at in members(_codes(target)) if has_enough_rows(len(at), 1)]
    if len(classes) < 2:
        return 0.0
    ordered, fits = np.sort(np.concatenate(classes)), []
    for own in classes:
        inside = np.searchsorted(ordered, own.max(), "right") - np.searchsorted(ordered, own.min())
        share = len(own) / len(ordered)
        fits.append((len(own) / inside - share) / (1 - share))
    return float(sorted(fits)[1])
