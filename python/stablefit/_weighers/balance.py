"""The balance table: how far groups, or a sample and its target, differ in each column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stablefit._backend import _native
from stablefit._backend.packed import Packed
from stablefit._data.disk import row_blocks
from stablefit._data.features import AffineMap
from stablefit._data.rows import Rows
from stablefit._utils.display import Displayed, TextTable, group_name, label_name
from stablefit._utils.messages import some
from stablefit._utils.types import Array
from stablefit._utils.validation import members

_SHOWN = 30
_FEW_ROWS, _SMALL_SHARE = 30, 0.25  # a group that counts as less than both has poor overlap


class Groups(NamedTuple):
    """For each group under some weights. Means and variances have a column for each covariate."""

    sizes: Array  # the effective number of rows, (Σw)² / Σw²
    means: Array
    variances: Array

    @classmethod
    def of(
        cls, rows: Rows, scaler: AffineMap, codes: Array | None = None, count: int = 1
    ) -> "Groups":
        sums = rows.reduce(_group_sums, scaler, codes, count)
        first, second, squares = np.split(sums, [sums.shape[1] // 2, -1], axis=1)
        total = np.maximum(first[:, :1], 1e-300)
        means, variances = first[:, 1:] / total, second[:, 1:] / total
        variances = (variances - means**2) * (variances - means**2 > 1e-6 * variances)
        return cls(first[:, 0] ** 2 / np.maximum(squares[:, 0], 1e-300), means, variances)


def _group_sums(rows: Rows, scaler: AffineMap, codes: Array | None, count: int) -> Array:
    """A row for each group, with u = (1, z): the sums of wu, of wu² and of w²."""
    sums = np.zeros((count, 2 * (1 + rows.width) + 1))
    kernel = _packed_group_sums if rows.is_packed else _native.group_sums
    for X, weights, own in row_blocks(rows.X, rows.sample_weight, codes, step=rows.step):
        sums += kernel(X, weights, scaler, own, count)
    return sums


def _packed_group_sums(
    X: Packed, weights: Array | None, scaler: AffineMap, codes: Array | None, count: int
) -> Array:
    sums = np.zeros((count, 2 * (1 + X.shape[1]) + 1))
    mass = np.ones(len(X)) if weights is None else weights
    for group, at in enumerate(
        [np.arange(len(X))] if codes is None else members(codes.astype(int))
    ):
        if len(at):
            moments = _native.weighted_moments(X[at], mass[at], scaler)
            sums[group] = np.r_[moments[0], moments.diagonal(), np.square(mass[at]).sum()]
    return sums


@dataclass(frozen=True, eq=False, repr=False)
class Balance(Displayed):
    """How well the weights balance the covariates. Print it, or read its attributes.

    Attributes
    ----------
    names : list of str
        The covariates, with one for each level of a category.
    smd_before, smd_after : ndarray of shape (len(names),)
        A group's mean minus the reference's, over a deviation that is fixed before weighting: the
        target group's, or for the whole table the groups' pooled one. With several groups, the
        largest. For a continuous treatment, its correlation with the covariate.
    variance_ratio_before, variance_ratio_after : list of float or None
        That group's variance over the reference's. None where either is 0 or unknown.
    groups : list
        The reference comes first.
    ess_before, ess_after : ndarray of shape (len(groups),)
        Each group's effective number of rows, (Σw)² / Σw², with any `sample_weight` in w.
    """

    names: list[str]
    smd_before: Array
    smd_after: Array
    variance_ratio_before: list[float | None]
    variance_ratio_after: list[float | None]
    groups: list[object]
    ess_before: Array
    ess_after: Array
    measure: str = "standardised difference"
    tolerance: float = 0.1

    @classmethod
    def between(
        cls,
        names: Sequence[str],
        labels: list[object],
        before: Groups,
        after: Groups,
        focus: int | None,
    ) -> "Balance":
        """Of each group against the first. `focus` is the one whose deviations are the unit."""
        pooled = before.variances.mean(axis=0)
        variances = pooled if focus is None else before.variances[focus]
        spread = np.ptp(before.means, axis=0) ** 2 / 4  # for a column that only the groups move
        unit = np.sqrt(np.where(variances > 0, variances, np.where(pooled > 0, pooled, spread)))
        columns, differences, ratios = np.arange(len(names)), [], []
        for groups in (before, after):
            smd = (groups.means[1:] - groups.means[0]) / np.where(unit > 1e-6, unit, np.inf)
            worst = np.abs(smd).argmax(axis=0)
            differences.append(smd[worst, columns])
            pairs = zip(groups.variances[1 + worst, columns], groups.variances[0], strict=True)
            ratios.append([float(a / b) if a > 0 and b > 0 else None for a, b in pairs])
        return cls(
            list(names),
            differences[0],
            differences[1],
            ratios[0],
            ratios[1],
            labels,
            before.sizes,
            after.sizes,
        )

    @property
    def problems(self) -> list[str]:
        """Balance that was not reached and poor overlap, in words. Empty if there is neither."""
        found, order = [], np.argsort(-np.abs(self.smd_after), kind="stable")
        if left := [self.names[j] for j in order if abs(self.smd_after[j]) > self.tolerance]:
            found.append(
                f"The weights leave {some(left, 5)} out of balance, with a {self.measure} of up to "
                f"{abs(self.smd_after[order[0]]):.2f}."
            )
        apart = [self.names[j] for j in np.argsort(-np.abs(self.smd_before), kind="stable")[:3]]
        for label, was, now in zip(self.groups, self.ess_before, self.ess_after, strict=True):
            if now < min(_FEW_ROWS, _SMALL_SHARE * was):
                found.append(
                    f"Overlap is poor: the {was:,.0f} rows of {label!r} count as "
                    f"{now:.1f}. The columns that differed most are {some(apart, 3)}."
                )
        return found[:4]

    def _lines(self) -> list[str]:
        largest = (np.abs(values).max() for values in (self.smd_before, self.smd_after))
        lines = ["Largest {}: {:.3f} before, {:.3f} after".format(self.measure, *largest)]
        if self.groups == ["target", "sample"]:
            lines.append("Differences are the sample's mean minus the target's.")
        elif len(self.groups) > 1:
            reference = group_name(self.groups[0])
            other = group_name(self.groups[1]) if len(self.groups) == 2 else "the furthest group"
            lines.append(f"Differences are the mean of {other} minus that of {reference}.")
        return lines + self.problems

    def _tables(self) -> list[TextTable]:
        sizes = np.maximum(np.abs(self.smd_before), np.abs(self.smd_after))
        shown = np.sort(np.argsort(-sizes, kind="stable")[:_SHOWN])
        title = "Balance" if len(shown) == len(sizes) else f"The {_SHOWN} least balanced"
        kind = "correlation" if self.measure == "correlation" else "SMD"
        columns = [(title, f"{kind} before", "after", "variance ratio before", "after")]
        for j in shown:
            ratios = self.variance_ratio_before[j], self.variance_ratio_after[j]
            first, second = ("-" if ratio is None else f"{ratio:.2f}" for ratio in ratios)
            smd = f"{self.smd_before[j]:+z.3f}", f"{self.smd_after[j]:+z.3f}"
            columns.append((self.names[j], *smd, first, second))
        groups = zip(self.groups[:_SHOWN], self.ess_before, self.ess_after, strict=False)
        rows = [
            (label_name(label), f"{was:,.1f}", f"{now:,.1f}") for label, was, now in groups if was
        ]
        return [columns, [("Effective rows", "before", "after"), *rows]]
