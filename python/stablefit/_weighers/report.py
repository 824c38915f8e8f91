"""What the weights did, for a terminal, a notebook or a program."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from stablefit._utils.display import Displayed, TextTable
from stablefit._utils.types import Array
from stablefit._utils.validation import check_number
from stablefit._weighers.balance import Balance
from stablefit._weighers.drift_reference import DriftReference

_SHOWN, _SHOWN_MEANS = 5, 20


@dataclass(frozen=True, eq=False, repr=False)
class Report(Displayed):
    """What a weigher's weights did to its training rows.

    Correlations are Pearson's, between the columns as they were given, whichever features the
    weigher worked on. A constant column has a correlation of 0 with every other.

    Attributes
    ----------
    n_rows : int
    ess : float
        The effective sample size, as a fraction.
    min_weight, max_weight : float
        The smallest and the largest weight.
    converged : bool
    n_iter : int
    names : list of str
        The columns. A categorical column has one, ``column=level``, for each level.
    deviations : ndarray of shape (len(names),)
        The columns' standard deviations before weighting.
    correlation_before, correlation_after : ndarray of shape (len(names), len(names))
    min_eigenvalue_before, min_eigenvalue_after : float
        Of those matrices, without constant columns and one level of each category.
    not_separable : list of (str, str)
        Pairs so nearly identical that no weights can decorrelate them. The solver leaves them out.
    constant : list of str
    mean_before, mean_after : ndarray of shape (len(names),)
        The columns' means. For a level, its share of the rows.
    share_at_min, share_at_max : float
        The share of the rows whose weight is held at ``min_weight`` or ``max_weight``, the options.
        These and the means are None in a weigher that the first release saved.
    balance : Balance or None
        From `ConfounderBalancer` and `TargetBalancer`: standardised differences, variance ratios
        and each group's effective rows.
    """

    n_rows: int
    ess: float
    min_weight: float
    max_weight: float
    converged: bool
    n_iter: int
    names: list[str]
    deviations: Array
    correlation_before: Array
    correlation_after: Array
    not_separable: list[tuple[str, str]]
    constant: list[str]
    _title: str = field(kw_only=True)
    _targeted: Array = field(kw_only=True)  # bool, (p, p): the pairs that were to be decorrelated
    _basis: Array = field(kw_only=True)  # the columns that enter the eigenvalues
    _fourier: tuple[float, float] | None = field(kw_only=True)  # with RFF: before and after
    mean_before: Array | None = None
    mean_after: Array | None = None
    share_at_min: float | None = None
    share_at_max: float | None = None
    balance: Balance | None = None
    _reference: DriftReference | None = field(default=None, kw_only=True)

    @cached_property
    def min_eigenvalue_before(self) -> float:
        return self._min_eigenvalue(self.correlation_before)

    @cached_property
    def min_eigenvalue_after(self) -> float:
        return self._min_eigenvalue(self.correlation_after)

    def worst_pairs(self, count: int = _SHOWN) -> list[tuple[str, str, float, float]]:
        """The pairs that stay most correlated, as (name, name, before, after)."""
        check_number(count, "count", 0, integer=True)
        first, second = np.nonzero(np.triu(self._targeted, 1))
        before, after = self.correlation_before, self.correlation_after
        worst = np.argsort(-np.abs(after[first, second]), kind="stable")[:count]
        return [
            (self.names[j], self.names[k], float(before[j, k]), float(after[j, k]))
            for j, k in zip(first[worst], second[worst], strict=True)
        ]

    def _min_eigenvalue(self, correlation: Array) -> float:
        eigenvalues = np.linalg.eigvalsh(correlation[np.ix_(self._basis, self._basis)])
        return max(0.0, float(eigenvalues.min(initial=1)))

    def _lines(self) -> list[str]:
        state = "converged" if self.converged else "NOT CONVERGED"
        lines = [
            f"{self._title}: {self.n_rows:,} rows, {len(self.names):,} columns, "
            f"{state} after {self.n_iter} {'pass' if self.n_iter == 1 else 'passes'}",
            f"Effective sample size {self.ess:.1%}, "
            f"weights from {self.min_weight:.3g} to {self.max_weight:.3g}",
        ]
        for share, bound in [(self.share_at_min, "lower"), (self.share_at_max, "upper")]:
            if share:
                lines.append(f"{share:.1%} of the rows are held at the {bound} bound")
        pairs = [f"{a} ~ {b}" for a, b in self.not_separable]
        for label, items in [("Not separable", pairs), ("Constant", self.constant)]:
            if items:
                more = f" and {len(items) - _SHOWN:,} more" if len(items) > _SHOWN else ""
                lines.append(f"{label}: {', '.join(items[:_SHOWN])}{more}")
        if self.balance:
            return lines + self.balance._lines()
        if not self._targeted.any():
            return [*lines, "There was no pair of columns to decorrelate."]
        varying = len(self.names) - len(self.constant)
        if self._targeted.sum() < varying * (varying - 1):
            lines.append(
                "Pairs that were not to be decorrelated, such as a category's levels, are left out."
            )
        before, after = self._sizes()
        if self._fourier is not None:
            lines.append(
                "Mean |correlation| of Fourier features: {:.3f} before, {:.3f} after".format(
                    *self._fourier
                )
            )
        elif self.ess < 0.9 and after.mean() > 0.9 * before.mean():
            lines.append("The weights did not cut the mean correlation by a tenth.")
        return lines

    def _sizes(self) -> list[Array]:
        return [
            np.abs(m[self._targeted]) for m in (self.correlation_before, self.correlation_after)
        ]

    def _means(self) -> list[TextTable]:
        if self.mean_before is None or self.mean_after is None:
            return []
        moves = (self.mean_after - self.mean_before) / np.where(self.deviations, self.deviations, 1)
        shown = np.argsort(-np.abs(moves).round(9), kind="stable")[:_SHOWN_MEANS]
        head = "Means" if len(shown) == len(moves) else f"The {len(shown)} means that moved most"
        rows = [
            (
                self.names[j],
                *(_figure(m[j]) for m in (self.mean_before, self.mean_after)),
                f"{moves[j]:+z.2f}",
            )
            for j in shown
        ]
        return [[(head, "before", "after", "in deviations"), *rows]]

    def _tables(self) -> list[TextTable]:
        if self.balance:
            return self.balance._tables() + self._means()
        if not self._targeted.any():
            return self._means()
        sizes = self._sizes()
        overall = [
            ("mean |correlation|", sizes[0].mean(), sizes[1].mean()),
            ("largest |correlation|", sizes[0].max(), sizes[1].max()),
            ("smallest eigenvalue", self.min_eigenvalue_before, self.min_eigenvalue_after),
        ]
        pairs = [(f"{a} ~ {b}", before, after) for a, b, before, after in self.worst_pairs()]
        tables: list[TextTable] = [
            [(head, "before", "after"), *((name, f"{a:z.3f}", f"{b:z.3f}") for name, a, b in rows)]
            for head, rows in [("Overall", overall), ("Worst pairs", pairs)]
        ]
        return tables + self._means()


def _figure(value: float) -> str:
    return f"{value:z,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:z.4g}"
