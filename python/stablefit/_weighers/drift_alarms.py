"""The tests of drift. Each gives a sentence for a change that is both large and beyond chance.

Chance is judged from the number of effective rows, and again from the rows' own spread, which is
wider where a few rare or extreme rows carry a figure.
"""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri, rel_entr

from stablefit._data.disk import Lazy, row_blocks
from stablefit._data.features import AffineMap, Squares
from stablefit._data.rows import Rows
from stablefit._data.schema import MissingCounts, Schema
from stablefit._utils.messages import option, some
from stablefit._utils.types import Array
from stablefit._utils.validation import check_number
from stablefit._weighers.drift_reference import DriftReference, Moments
from stablefit._weighers.fit import Weighed
from stablefit._weighers.report import Report

FEWEST_ROWS = 30  # that anything but missing values is judged on
_FALSE_ALARMS = 0.002  # the chance that a test allows, over all the columns or pairs that it covers
# Changes of these sizes are told as differences, which fail no gate.
_SHIFT = 0.5  # of a mean, in deviations
_CORRELATION_CHANGE = 0.25
_MEAN_WEIGHT_CHANGE = 0.25
_MISSING_RISE = 0.05


@dataclass(frozen=True)
class Thresholds:
    """The options of `Weigher.drift`, which describes them."""

    max_correlation: float
    max_imbalance: float
    min_ess_ratio: float
    max_missing: float
    min_variance_ratio: float
    max_shift: float | None

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = vars(self)[name]
            if name != "max_shift" or value is not None:
                check_number(value, option(name), 0, 1 if name.startswith("min") else np.inf)


def missing_value_alarms(
    counts: MissingCounts, schema: Schema, max_missing: float
) -> tuple[list[str], list[str]]:
    """The differences and the failures. `counts` has unknown levels among its missing values."""
    if counts.n_rows == 0:
        return [], ["There are no rows."]
    shares = np.r_[counts.by_column, counts.n_dropped] / counts.n_rows
    if (fitted := schema.missing_counts) is None:  # an older weigher, which may have had many
        usual, likely = np.full(len(shares), 0.5), np.full(len(shares), 0.5)
    else:
        usual = np.r_[fitted.by_column, fitted.n_dropped] / fitted.n_rows
        likely = (usual * fitted.n_rows + 1) / (fitted.n_rows + 2)
    # By Chernoff's bound, the chance of such a share is at most exp(−surprise).
    surprise = counts.n_rows * (rel_entr(shares, likely) + rel_entr(1 - shares, 1 - likely))
    rises = (shares - usual) * (surprise > _least_surprise(len(shares)))

    def sentences(chosen: Array) -> list[str]:
        found = []
        if columns := [j for j in _largest_first(rises, chosen) if j < len(schema.columns)]:
            worst = columns[0]
            against = "" if fitted is None else f", against {usual[worst]:.0%} in the fitted rows"
            found.append(
                "More values are missing, or are unknown levels, in "
                f"{some([schema.columns[j] for j in columns])}: up to {shares[worst]:.0%}{against}."
            )
        if chosen[-1]:
            found.append(
                f"{counts.n_dropped:,} of {counts.n_rows:,} rows have missing values, and a weight "
                "of 0."
            )
        return found

    fails = rises > max_missing
    return sentences((rises > _MISSING_RISE) & ~fails), sentences(fails)


class Comparison:
    """New rows beside the fitted ones. Columns are the report's, with any treatment in front."""

    def __init__(self, report: Report, schema: Schema, weighed: Weighed) -> None:
        assert schema.means is not None
        self._report, self._schema, self._weighed = report, schema, weighed
        self.n_treatments = len(report.names) - len(schema.sources)
        self._rows, self._weighted = weighed.rows, weighed.rows.weighted(weighed.weights)

        centre = report.mean_before
        if centre is None:
            centre = np.pad(schema.means, (self.n_treatments, 0))
        scale = 1 / np.where(report.deviations > 0, report.deviations, 1)
        self._scaler = AffineMap(centre, scale, np.zeros(len(scale)))
        self.before = Moments.of(self._rows, self._scaler)
        self.after = Moments.of(self._weighted, self._scaler)
        self._reference = report._reference or DriftReference(
            self._scaler,
            1.0 * (report.deviations > 0),
            report.correlation_before,
            report.correlation_after,
        )

        self.mean_weight, self.ess = 1.0, 1.0
        if weighed.reweighted.total:
            self.mean_weight, variance = weighed.reweighted.mean_and_variance(weighed.weights)
            self.ess = self.mean_weight**2 / ((self.mean_weight**2 + variance) or 1)

    def alarms(self, thresholds: Thresholds, missing: MissingCounts) -> tuple[list[str], list[str]]:
        """The differences and the failures."""
        failures = [
            *self._collapsed_columns(thresholds.min_variance_ratio, missing),
            *self._correlation_left(thresholds),
            *self._missed_target(thresholds.max_imbalance),
            *self._fallen_ess(thresholds.min_ess_ratio),
        ]
        differences = [*self._changed_correlation(), *self._changed_mean_weight()]
        if thresholds.max_shift is None:
            return self._moved_means(_SHIFT) + differences, failures
        return differences, failures + self._moved_means(thresholds.max_shift)

    def target_misses(self, moments: Moments) -> Array | None:
        """How far the means that a `TargetBalancer` matches are from where the fit put them, in
        deviations. None for other weighers."""
        report = self._report
        if not report.balance or report._targeted.any() or report.mean_after is None:
            return None
        goal = (report.mean_after - self._scaler.shift) * self._scaler.scale
        return (moments.means - goal) * np.isin(report.names, report.balance.names)

    @cached_property
    def _count(self) -> float:
        return self._rows.effective_count()

    @cached_property
    def _weighted_count(self) -> float:
        """A small batch often lacks the few heavy rows, so its own ESS may flatter it."""
        own = self._weighted.effective_count() if self._weighted.total else 1
        return min(own, self._count * self._report.ess)

    @cached_property
    def _ranks_before(self) -> Moments:
        return Moments.of(self._rows, self._reference.features)

    @property
    def _by_ranks(self) -> str:
        return " (by ranks)" if self._reference.has_ranks else ""

    def _collapsed_columns(self, min_ratio: float, missing: MissingCounts) -> list[str]:
        """A category is one column here, so that a level may be absent."""
        schema, reference, first = self._schema, self._reference, self.n_treatments
        names = [*self._report.names[:first], *schema.columns]
        column_of = np.r_[:first, first + schema.sources]

        def ratio(new: Array, fitted: Array) -> Array:
            new, fitted = np.bincount(column_of, new), np.bincount(column_of, fitted)
            return np.divide(new, fitted, out=np.ones(len(names)), where=fitted > 0)

        # By Cantelli's inequality, a value far from the mean cannot be a common one.
        shifts = self.before.means.clip(-1e6, 1e6)
        shares = np.minimum(reference.commonest_shares(), 1 / (1 + shifts**2))
        if not reference.has_ranks:
            shares[np.abs(shifts) < 1e-4] = 0  # missing values that were filled with the mean
        expected = np.zeros(len(names))  # rows with another value than the commonest
        np.maximum.at(expected, column_of, self._count * (1 - shares))

        def has_collapsed(variances: Array, expected: Array) -> Array:
            left = ratio(variances, reference.variances)
            surprise = expected * (1 - left + rel_entr(left, 1))  # for a Poisson count of rows
            return (left < min_ratio) & (surprise > _least_surprise(len(names)))

        collapsed = has_collapsed(self._ranks_before.variances, expected)
        if (filled := np.pad(self._filled_shares(missing), (first, 0))).any():
            present = self._variances_without(filled[column_of])
            collapsed |= (filled > 0) & has_collapsed(present, expected * (1 - filled))
        still_varies = ratio(self.before.variances, self._report.deviations > 0) >= min_ratio

        found = []
        if stuck := [names[j] for j in np.flatnonzero(collapsed & ~still_varies)]:
            found.append(
                "Nearly all rows have one value, or only missing values or unknown levels, in "
                f"{some(stuck)}."
            )
        if outside := [names[j] for j in np.flatnonzero(collapsed & still_varies)]:
            found.append(
                f"Nearly all rows lie in a small part of the fitted range of {some(outside)}, or "
                "beyond it."
            )
        return found

    def _filled_shares(self, missing: MissingCounts) -> Array:
        """For each numeric column, the least share of the kept rows that its mean was put in."""
        is_numeric = np.array([category is None for category in self._schema.categories])
        filled = (missing.by_column - missing.n_dropped).clip(0) * is_numeric
        return filled / (missing.n_rows - missing.n_dropped) * self._reference.has_ranks

    def _variances_without(self, filled: Array) -> Array:
        """Of the ranks of the values that were present. Filled ones would hide a collapse."""
        assert self._schema.means is not None
        fill_values = np.pad(self._schema.means, (self.n_treatments, 0))
        fill_ranks = Moments.of(Rows(fill_values[None]), self._reference.features).means
        ranks, present = self._ranks_before, (1 - filled).clip(1e-9)
        distances = ranks.means - fill_ranks
        return ((ranks.variances + distances**2) / present - (distances / present) ** 2).clip(0)

    def _correlation_left(self, thresholds: Thresholds) -> list[str]:
        if not self._report._targeted.any() or not self._weighted.total:
            return []
        ranks = Moments.of(self._weighted, self._reference.features)
        new, fitted = ranks.correlation, self._reference.correlation_after
        excess = np.abs(new - new.clip(np.minimum(fitted, 0), np.maximum(fitted, 0)))
        if not (balance := self._report.balance):
            # Real correlations vary from day to day. What the weights themselves add is worse.
            added = np.abs(new) - np.abs(self._ranks_before.correlation)
            is_large = excess + added.clip(0, excess) > thresholds.max_correlation
        elif balance.measure == "correlation":
            is_large = excess > thresholds.max_imbalance
        else:
            # A group with the share s that is d deviations from the rest gives a correlation of
            # d √(s (1 − s)), and that root is the deviation of the group's indicator.
            is_large = excess > thresholds.max_imbalance * self._report.deviations[:, None]
        count = _two_samples(self._weighted_count, self._report.n_rows * self._report.ess)
        if (pair := self._worst_pair(excess * is_large, count, self._weighted, ranks)) is None:
            return []
        return [
            f"The weights leave {self._pair_name(pair)} correlated at {new[pair]:.2f}, against "
            f"{fitted[pair]:z.2f} in the fitted rows{self._by_ranks}."
        ]

    def _changed_correlation(self) -> list[str]:
        ranks = self._ranks_before
        new, fitted = ranks.correlation, self._reference.correlation_before
        changes, varies = np.abs(new - fitted), ranks.variances > 0
        changes *= (changes > _CORRELATION_CHANGE) & varies & varies[:, None]
        # Only a rare value's own rows tell of its correlations, and a batch may have few.
        telling = (2 * (1 - self._reference.commonest_shares())).clip(1e-9, 1)
        counts = _two_samples(self._count, self._report.n_rows) * np.minimum.outer(telling, telling)
        if (pair := self._worst_pair(changes, counts, self._rows, ranks)) is None:
            return []
        return [
            f"Before weighting, {self._pair_name(pair)} are correlated at {new[pair]:z.2f}, "
            f"against {fitted[pair]:z.2f} in the fitted rows{self._by_ranks}."
        ]

    def _worst_pair(
        self, sizes: Array, count: float | Array, rows: Rows, ranks: Moments
    ) -> tuple[int, int] | None:
        """Of the weigher's pairs whose size is beyond chance."""
        tested = np.triu(self._report._targeted, 1)
        critical = _critical_value(int(tested.sum()))
        is_real = tested & (sizes > critical / np.sqrt(count))
        if is_real.any():  # otherwise the further pass is spared
            is_real &= sizes > critical * self._correlation_errors(rows, ranks)
        return divmod(int((sizes * is_real).argmax()), len(sizes)) if is_real.any() else None

    def _correlation_errors(self, rows: Rows, moments: Moments) -> Array:
        """√(Σ w² zⱼ² zₖ²) / Σ w. It is 1 for a correlation that one row makes."""
        varies = moments.variances > 0
        factor = varies / np.sqrt(np.where(varies, moments.variances, 1))
        standard = self._reference.features.standardised(moments.means, factor)
        fourth = _with_squared_weights(rows).moments(Squares(standard))[1:, 1:]
        return np.sqrt(fourth / rows.effective_count())

    def _pair_name(self, pair: tuple[int, int]) -> str:
        first, second = (self._report.names[column] for column in pair)
        return f"{first!r} and {second!r}"

    def _missed_target(self, threshold: float) -> list[str]:
        misses = self.target_misses(self.after)
        if misses is None or not self._weighted.total:
            return []
        count = _two_samples(self._weighted_count, self._report.n_rows * self._report.ess)
        off = self._distant_means(np.abs(misses), threshold, count, self._weighted, self.after)
        if not off:
            return []
        names, largest = [self._report.names[j] for j in off], abs(misses[off[0]])
        return [f"The weights miss the target in {some(names)}, by up to {largest:.2f} deviations."]

    def _moved_means(self, threshold: float) -> list[str]:
        shifts = np.abs(self.before.means)
        shifts[: self.n_treatments] = 0
        count = _two_samples(self._count, self._report.n_rows)
        if not (far := self._distant_means(shifts, threshold, count, self._rows, self.before)):
            return []
        names, largest = [self._report.names[j] for j in far], shifts[far[0]]
        return [f"The rows have moved in {some(names)}, by up to {largest:.3g} deviations."]

    def _distant_means(
        self, sizes: Array, threshold: float, count: float, rows: Rows, moments: Moments
    ) -> list[int]:
        critical = _critical_value(len(sizes))
        is_large = sizes > max(threshold, critical / math.sqrt(count))
        if is_large.any():
            squared = Moments.of(_with_squared_weights(rows), self._scaler)
            with np.errstate(over="ignore"):
                spread = squared.variances + (squared.means - moments.means) ** 2
            is_large &= sizes > critical * np.sqrt(spread / rows.effective_count())
        return _largest_first(sizes, is_large)

    def _changed_mean_weight(self) -> list[str]:
        rows, mean = self._weighed.reweighted, self.mean_weight
        if not rows.total:
            return []
        variance = max(mean**2 / (self.ess or 1) - mean**2, 1 / self._report.ess - 1)
        count = _two_samples(rows.effective_count(), self._report.n_rows)
        chance = _critical_value(1) * math.sqrt(max(variance, 0) / count)
        if abs(mean - 1) <= max(_MEAN_WEIGHT_CHANGE, chance):
            return []
        return [f"The mean weight is {mean:.2f}, against 1 in the fitted rows."]

    def _fallen_ess(self, min_ratio: float) -> list[str]:
        rows, fitted = self._weighed.reweighted, self._report.ess
        if self.ess >= min_ratio * fitted or rows.effective_count() * fitted < FEWEST_ROWS:
            return []
        if self.ess > 0:
            squares, total = rows.reduce(
                _ess_influences, self._weighed.weights, self.mean_weight, self.ess
            )
            if math.log(fitted / self.ess) <= _critical_value(1) * math.sqrt(squares) / total:
                return []
        return [f"The effective sample size fell from {fitted:.1%} to {self.ess:.1%}."]


def _critical_value(n_tests: int) -> float:
    """The standard errors that chance allows in the largest of that many figures."""
    return float(-ndtri(_FALSE_ALARMS / 2 / max(n_tests, 1)))


def _least_surprise(n_tests: int) -> float:
    return math.log(n_tests / _FALSE_ALARMS)


def _two_samples(count: float, other: float) -> float:
    """The rows of one sample whose error is that of the difference between two."""
    return 1 / (1 / count + 1 / other)


def _largest_first(sizes: Array, chosen: Array) -> list[int]:
    return [j for j in np.argsort(-sizes, kind="stable").tolist() if chosen[j]]


def _with_squared_weights(rows: Rows) -> Rows:
    if rows.sample_weight is None:
        return rows
    return replace(rows, sample_weight=rows.map(lambda shard: Lazy(np.square, shard.sample_weight)))


def _ess_influences(shard: Rows, weights: Array, mean: float, ess: float) -> Array:
    """The sum of each row's squared influence on log ESS, and the sum of the existing weights."""
    sums = np.zeros(2)
    for block, existing in row_blocks(weights, shard.sample_weight):
        existing = np.ones(len(block)) if existing is None else existing
        relative = block / mean
        influence = existing * (ess * relative**2 - 2 * relative + 1)
        sums += np.square(influence).sum(), existing.sum()
    return sums
