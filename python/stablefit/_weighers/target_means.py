"""The means that a mapping asks for, from means, totals, shares or counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from stablefit._data.columns import label_text
from stablefit._data.schema import MISSING_LEVEL
from stablefit._utils.messages import option, some, warn
from stablefit._utils.types import Array, TableLike
from stablefit._utils.validation import check_number
from stablefit._utils.warning_classes import InputWarning
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.target_keys import (
    as_number,
    column_position,
    is_mapping,
    lacking,
    level_name,
    level_position,
)

_ROUNDING = 0.011  # published shares may miss 1 by this much


@dataclass(frozen=True)
class _Margin:
    """What the target says of a category's levels, with NaN for those that it does not name."""

    name: str
    levels: list[str]
    amounts: Array
    sample_shares: Array

    @property
    def unnamed_share(self) -> float:
        """That of the sample's rows which have none of the named levels."""
        return float(1 - self.sample_shares[~np.isnan(self.amounts)].sum())

    @property
    def is_complete(self) -> bool:
        """Whether it names every level that the sample has, but for filled missing values."""
        unnamed = {self.levels[i] for i in np.flatnonzero(np.isnan(self.amounts))}
        return unnamed <= {MISSING_LEVEL} and self.sample_shares.sum() > 1 - 1e-6

    @property
    def total(self) -> float:
        return float(np.nansum(self.amounts))

    @property
    def has_counts(self) -> bool:
        given = self.amounts[~np.isnan(self.amounts)]
        return bool((given > 1).any() or (self.total > 1 and (given % 1 == 0).all()))

    @property
    def may_be_percentages(self) -> bool:
        return abs(self.total / 100 - 1) <= _ROUNDING

    def shares(self, population: float | None) -> Array:
        unit = self._unit(population)
        total = self.total / unit
        if self.unnamed_share > 1e-6 and total < 1 - 1e-9:
            return self.amounts / unit
        if abs(total - 1) > _ROUNDING:
            raise ValueError(
                f"The target's shares of {self.name!r} add up to {total:.3g}, not to 1."
            )
        if self.unnamed_share > 1e-6:
            unnamed = [self.levels[i] for i in np.flatnonzero(np.isnan(self.amounts))]
            warn(
                f"The target leaves no share of {self.name!r} for "
                f"{some(unnamed) or 'the cells that it does not name'}, so "
                f"{self.unnamed_share:.1%} of the sample gets no weight. Give those a share, or if "
                "that is right, one of 0.",
                InputWarning,
            )
        return np.nan_to_num(self.amounts) / self.total

    def _unit(self, population: float | None) -> float:
        """The amount that stands for the whole population."""
        if not self.has_counts:
            return 1
        if self.is_complete or (population is None and self.may_be_percentages):
            return self.total
        if population is None:
            largest = int(np.nanargmax(self.amounts))
            raise ValueError(
                f"The target's share of {self.levels[largest]!r} in {self.name!r} must be a number "
                f"from 0 to 1; got {self.amounts[largest]:g}. Counts need the population's size: "
                "give one for every level of some column."
            )
        _warn_of_percentage(self.name, self.total, population, 1 - self.unnamed_share)
        return population


def _warn_of_percentage(name: str, count: float, population: float, in_sample: float) -> None:
    """If a count would be nearer to the sample's share as a percentage."""
    if count <= 100 < population / 2 and count / population < in_sample**2 / (count / 100):
        warn(
            f"The target's {count:g} in {name!r} is taken as a count among {population:,.0f}, but "
            "may be a percentage. To settle it, give shares from 0 to 1.",
            InputWarning,
        )


def asked_means(target: TableLike, stats: ColumnStats) -> Array:
    """For each column of the matrix, with NaN where nothing is asked."""
    schema, means = stats.schema, np.full(len(stats.schema.sources), np.nan)
    if len(target) == 0:
        raise ValueError("target is empty.")
    asked = {column_position(key, schema): given for key, given in target.items()}
    margins = {j: _margin(j, given, stats) for j, given in asked.items()}
    counted = _counted([margin for margin in margins.values() if margin])
    population = counted.total if counted else None
    for j, margin in margins.items():
        own = schema.sources == j
        if margin is None:
            means[own] = _mean(j, asked[j], counted, stats)
        elif schema.categories[j]:
            means[own] = margin.shares(population)
        else:
            shares, values = margin.shares(population), np.unique(stats.ranks.knots[own])
            means[own] = np.where(np.isnan(shares), 1 - np.nansum(shares), shares) @ values
    return means


def _is_total(given: TableLike) -> bool:
    return is_mapping(given) and [str(key).lower() for key, _ in given.items()] == ["total"]


def _margin(source: int, given: TableLike, stats: ColumnStats) -> _Margin | None:
    """None for a mean or a total."""
    name, own = stats.schema.columns[source], stats.schema.sources == source
    if category := stats.schema.categories[source]:
        if not is_mapping(given):
            raise ValueError(
                f"Column {name!r} is a category: give a mapping from its levels to shares."
            )
        amounts = _amounts(name, list(given.items()), category.levels)
        for empty in np.flatnonzero((amounts > 0) & (stats.means[own] < 1e-15)):  # a joint cell
            raise lacking(name, category.levels[empty])
        return _Margin(name, category.levels, amounts, stats.means[own])
    if not is_mapping(given) or _is_total(given):
        return None
    values = np.unique(stats.ranks.knots[own]).tolist()
    if len(values) > 2:
        raise ValueError(
            f"Column {name!r} is numeric: give its mean, or make it a category. In files, name it "
            f"in {option('categorical')}."
        )
    levels = [str(label_text(value)) for value in values]
    amounts = _amounts(name, [(as_number(key, name), v) for key, v in given.items()], levels)
    upper = (stats.means[own][0] - values[0]) / (values[-1] - values[0] or 1)
    return _Margin(name, levels, amounts, np.array([1 - upper, upper])[: len(values)])


def _amounts(name: str, given: Sequence[tuple[object, float]], levels: list[str]) -> Array:
    if not given:
        raise ValueError(f"The target names no level of {name!r}.")
    amounts = np.full(len(levels), np.nan)
    for label, amount in given:
        if not (isinstance(amount, Real) and amount > 1 and np.isfinite(amount)):  # or a count
            check_number(amount, f"The target's share of {label!r} in {name!r}", 0, 1)
        position = level_position(label, levels)
        if position is None and amount > 0:
            raise lacking(name, level_name(label), levels)
        if position is not None:
            if not np.isnan(amounts[position]):
                raise ValueError(f"The target names {levels[position]!r} in {name!r} twice.")
            amounts[position] = amount
    return amounts


def _counted(margins: Sequence[_Margin]) -> _Margin | None:
    """A column whose levels all have a count, so that their sum is the population's size."""
    counted = [margin for margin in margins if margin.has_counts and margin.is_complete]
    if any(margin.total > 150 for margin in counted):  # which no slip in percentages would give
        counted = [margin for margin in counted if not margin.may_be_percentages]
    sizes = [margin.total for margin in counted]
    if sizes and max(sizes) > (1 + 2 * _ROUNDING) * min(sizes):
        warn(
            f"The target's counts of {some([margin.name for margin in counted])} add up to "
            f"different sizes, from {min(sizes):,.6g} to {max(sizes):,.6g}. Each column's counts "
            "are taken as shares of their own sum.",
            InputWarning,
        )
    return counted[0] if counted else None


def _mean(source: int, given: TableLike, counted: _Margin | None, stats: ColumnStats) -> float:
    """Beside counts, a number that can only be a total is taken as one."""
    name, own = stats.schema.columns[source], stats.schema.sources == source
    is_total = _is_total(given)
    value = next(iter(given.items()))[1] if is_total else given
    if not (isinstance(value, Real) and np.isfinite(float(value))):
        kind = "total" if is_total else "mean"
        raise ValueError(f"The target's {kind} of {name!r} must be a finite number; got {value!r}.")
    number = float(value)
    if counted is None:
        if is_total:
            raise ValueError(
                f"The target's total of {name!r} needs the population's size. Give a count for "
                "every level of some category, or give the mean."
            )
        return number
    if is_total:
        return number / counted.total
    low, *_, high = stats.ranks.knots[own][0]
    if low <= number <= high or not low <= number / counted.total <= high:
        return number
    is_flag = (low, high) == (0, 1)
    if counted.may_be_percentages and not is_flag:
        return number  # percentages say nothing of a population's size
    if is_flag:
        _warn_of_percentage(name, number, counted.total, stats.means[own][0])
    return number / counted.total
