import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from stablefit._data.comm import ALONE, Comm
from stablefit._data.encoder import UnknownLevel
from stablefit._data.estimator import all_or_nothing
from stablefit._data.schema import Schema
from stablefit._data.table import Table
from stablefit._io.stream import as_stream
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Device, Seed, TableLike, VectorLike
from stablefit._weighers.balance import Balance, Groups
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.dual import DualWeigher
from stablefit._weighers.report import Report
from stablefit._weighers.target_means import asked_means, is_mapping, lacking


class TargetBalancer(DualWeigher):
    """The most even row weights under which a sample has a target's means and shares.

    Parameters
    ----------
    min_ess, min_weight : float, default=0
        As for `Decorrelator`. At 0 the match is exact if it can be. Otherwise it is as near as the
        limits allow, and a gap of over 0.01 deviations gives a warning.
    tol : float, default=1e-7
    max_weight, max_iter, random_state, device, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    References
    ----------
    Deville and Särndal. Calibration Estimators in Survey Sampling. JASA, 1992.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((1000, 2))
    >>> weights = sf.TargetBalancer().fit(X, target={0: 0.5, 1: -0.2}).weights_
    >>> np.average(X, axis=0, weights=weights).round(3)
    array([ 0.5, -0.2])
    """

    _cure = "Merge rare levels, match fewer columns, or loosen any limit on the weights."

    def __init__(
        self,
        *,
        min_ess: float = 0.0,
        min_weight: float = 0.0,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-7,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    def fit(
        self,
        X: TableLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        *,
        target: Any = None,
    ) -> Self:
        """Learn a weight for each row of the sample.

        Parameters
        ----------
        X, y, sample_weight
            As for `Decorrelator.fit`.
        target : table or mapping
            A table of any kind, with X's columns. Or a mapping from some columns' names or
            positions to a mean, or for a category to a mapping from levels to shares. What it does
            not name is left free.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, ALONE, target)

    @all_or_nothing
    def _fit(
        self, X: TableLike, y: VectorLike, sample_weight: VectorLike, comm: Comm, target: Any = None
    ) -> Self:
        if target is None:
            raise ValueError("TargetBalancer needs target=: a table, or columns' means and shares.")
        self._target = target
        super()._fit(X, y, sample_weight, comm)
        del self._target
        return self

    def _goal(self, stats: ColumnStats) -> Groups:
        """The target, in the sample's standard units. Means that are left free are NaN."""
        if is_mapping(self._target):
            means = (asked_means(self._target, stats) - stats.means)[None] * stats.scaler.scale
            return Groups(np.zeros(1), means, np.zeros_like(means))
        schema, target = (
            replace(stats.schema, means=stats.means),
            as_stream(self._target) or self._target,
        )
        found = self._measured(target, schema, stats)
        if self.missing != "fill" and getattr(target, "missing", None) != "fill":
            return found
        # Gaps were filled with the sample's means, which are 0 here. Filling them with 1 in their
        # place shows each column's share of gaps, and so the means of the target's own values.
        ones = stats.means + 1 / stats.scaler.scale
        moved = [
            c and replace(c, shares=ones[schema.sources == j])
            for j, c in enumerate(schema.categories)
        ]
        other = self._measured(target, replace(schema, means=ones, categories=moved), stats)
        present = 1 - (other.means - found.means)
        if present.min() < 1e-6:
            raise ValueError(
                f"The target has only gaps in column {schema.names[present.argmin()]!r}."
            )
        means, squares = found.means / present, (found.variances + found.means**2) / present
        return Groups(found.sizes, means, np.maximum(squares - means**2, 0) * (found.variances > 0))

    def _measured(self, target: TableLike, schema: Schema, stats: ColumnStats) -> Groups:
        with warnings.catch_warnings(action="error", category=UnknownLevel):
            try:
                table = self._read_new(target, None, schema)
            except UnknownLevel as unknown:
                raise lacking(unknown.column, unknown.level) from None
            except ValueError as error:
                cause = str(error).replace(
                    f"The fitted {type(self).__name__} names", "the sample has"
                )
                raise ValueError(f"In the target: {cause}") from None
        if len(table.rows.X) == 0:
            raise ValueError("The target has no rows, or none without a missing value.")
        return Groups.of(table.rows, stats.scaler)

    def _solve(self, table: Table, stats: ColumnStats, limits: Limits) -> tuple[Solution, Report]:
        with stats.rows.comm.together():
            goal = self._goal(stats)
        goal = stats.rows.comm.share(goal)
        moments = np.pad(stats.correlation * stats.varies, (1, 0))
        solution = self._match(stats, stats.rows, stats.scaler, moments, goal.means[0], limits)
        stats.target(np.zeros_like(stats.correlation))
        report = stats.report(type(self).__name__, solution)

        asked = ~np.isnan(goal.means[0])
        before, after = (
            Groups(
                np.r_[goal.sizes, size],
                *(np.vstack(p)[:, asked] for p in zip(goal[1:], own, strict=True)),
            )
            for size, *own in stats.before_and_after(solution)
        )
        names = np.array(report.names)[asked].tolist()
        balance = Balance.between(
            names, ["target", "sample"], before, after, 0 if goal.sizes[0] else 1
        )
        return solution, replace(report, balance=replace(balance, tolerance=0.01))
