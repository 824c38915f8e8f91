from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from stablefit._data.encoded_table import EncodedTable
from stablefit._data.rows import Rows
from stablefit._io.inputs import training_data
from stablefit._solvers.design_variance import uncertainty
from stablefit._solvers.influence import CalibratedMean, Regression
from stablefit._solvers.study import Study
from stablefit._solvers.weight_function import Solution
from stablefit._utils.types import Array, TableLike, VectorLike
from stablefit._weighers.balance import Balance, Groups
from stablefit._weighers.cells import Cells, cells_beside, schema_with_cells, with_cells
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.estimate import Estimates, MeanEstimate
from stablefit._weighers.fit import FitInput, Fitted, Target, Weighed
from stablefit._weighers.intervals import Request, check_design, figures
from stablefit._weighers.mean_balancer import MeanBalancer
from stablefit._weighers.reporting import AfterWeighting, make_report
from stablefit._weighers.target_keys import is_mapping, matched_keys, split_off_cells
from stablefit._weighers.target_means import asked_means
from stablefit._weighers.target_table import measure_target


@dataclass(kw_only=True, eq=False, repr=False)
class TargetBalancer(MeanBalancer[MeanEstimate]):
    """The most even row weights under which a sample has a target's means and shares.

    Parameters
    ----------
    objective : {"quadratic", "entropy"}, default="quadratic"
        What "most even" means. "quadratic" gives the largest effective sample size, and may give
        rows no weight. "entropy" gives weights that are exponential in the columns, and so all
        positive. That is raking.
    min_ess, min_weight : float, default=0
        As for `Decorrelator`. At 0 the match is exact if it can be. Otherwise it is as near as the
        limits allow, and a miss of over 0.01 deviations gives a warning.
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

    min_ess: float = 0.0
    min_weight: float = 0.0
    tol: float = 1e-7
    objective: str = "quadratic"

    _FITTED = (*MeanBalancer._FITTED, "_cells")
    _PER_ROW = ("weights_", "_base")
    _takes_target = True
    _cells = cast(Sequence[Cells], ())  # with no annotation, which would make it an option

    def fit(
        self,
        X: TableLike,
        y: VectorLike = None,
        sample_weight: VectorLike = None,
        *,
        target: TableLike = None,
        target_weight: VectorLike = None,
    ) -> Self:
        """Learn a weight for each row of the sample.

        Parameters
        ----------
        X, y
            As for `Decorrelator.fit`.
        sample_weight : array of shape (n_rows,), optional
            Design weights. The calibrated weights are then ``sample_weight * weights_``.
        target : table or mapping
            A table of any kind, with X's columns. Or a mapping from some columns' names or
            positions to a mean, or for a category to a mapping from levels to shares or counts.
            Beside counts, ``{"total": x}`` gives a column's total. A tuple of names, or "a*b", has
            a mapping from joint cells. Columns that the mapping does not name are left free.
            With ``missing="drop"``, a missing value in one of those drops no row.
        target_weight : array or str, optional
            The weights or counts of a target table's rows, or the name of their column.

        Returns
        -------
        self
        """
        return self._fit(training_data(X, y, sample_weight), target, target_weight)

    def estimate(
        self,
        outcome: VectorLike,
        *,
        X: TableLike = None,
        confidence: float = 0.95,
        clusters: VectorLike = None,
        strata: VectorLike = None,
    ) -> MeanEstimate | Estimates[MeanEstimate]:
        """The outcome's mean in the target population, with a standard error and an interval.

        The error allows for the matching and for the sampling design, and takes the target as
        exact. It warns as `ConfounderBalancer.estimate` does.

        Parameters
        ----------
        outcome, X, confidence, clusters, strata
            As for `ConfounderBalancer.estimate`.

        Returns
        -------
        MeanEstimate
            It prints, and has ``mean``, ``std_error`` and ``interval``. For several outcomes, a
            dict of these by name, which prints as a table.
        """
        return self._estimate(outcome, X, clusters, strata, confidence)

    def _matched(self, target: TableLike) -> list[object] | None:
        return matched_keys(target) if is_mapping(target) else None

    def _solve(self, data: FitInput) -> Fitted:
        target = data.target
        cells: list[Cells] = []
        assert target is not None
        if is_mapping(target.population):
            if target.weight is not None:
                raise ValueError(
                    "target_weight is for a table. A mapping takes counts as they are."
                )
            cells, margins = split_off_cells(target.population, data.schema)
            target = target._replace(population=margins)
        stats = self._measure(with_cells(data.rows, cells), schema_with_cells(data.schema, cells))
        goal = stats.rows.agree_on(lambda: self._goal(target, stats))
        moments = np.pad(stats.correlation * stats.varies, (1, 0))
        solution, is_overfitted = self._match_means(
            stats, stats.rows, stats.scaler, moments, goal.means[0], data.limits
        )
        no_pairs = stats.pairs(np.zeros_like(stats.correlation))
        after = AfterWeighting.of(stats, solution)
        reference = DriftReference.under(solution.function, stats)
        report = make_report(
            type(self).__name__, stats, no_pairs, solution, after=after, reference=reference
        )
        report = replace(report, balance=_balance(stats, goal, solution, after))
        fitted = Fitted(solution, report, is_overfitted, attributes={"_cells": cells})
        return self._with_training_rows(fitted, data)

    def _goal(self, target: Target, stats: ColumnStats) -> Groups:
        """The target, in the sample's standard units. Means that are left free are NaN."""
        if not is_mapping(target.population):
            return measure_target(self, target, stats)
        means = (asked_means(target.population, stats) - stats.means)[None] * stats.scaler.scale
        return Groups(np.zeros(1), means, np.zeros_like(means))

    def _apply(self, table: EncodedTable) -> Weighed:
        rows = with_cells(table.rows, self._cells)
        return Weighed(rows, self._weights_of(rows), rows)

    def _weights_again(self, rows: Rows, kept: Array | slice) -> Array:
        return self._weights_of(with_cells(rows, self._cells))

    def _balanced_features(self, X: Array) -> Array:
        return super()._balanced_features(cells_beside(self._cells, X))

    def _estimates(self, study: Study, request: Request) -> list[MeanEstimate]:
        spread = uncertainty(study, [Regression.fit(study, CalibratedMean(), self._ridge)])
        check_design(study, spread, {"the sample": spread.effective_units[0]}, request)
        means = study.centre + study.scale * study.group_means(1)[0]
        confidence = request.confidence
        return [MeanEstimate(*each, confidence) for each in figures(means, spread, confidence)]

    @property
    def _imbalance_hint(self) -> str:
        hint = "Merge rare levels, match fewer columns, or loosen any limit on the weights."
        return self._out_of_reach("the target") + hint


def _balance(
    stats: ColumnStats, goal: Groups, solution: Solution, after: AfterWeighting
) -> Balance:
    """Of the sample against the target, in the columns that the target names."""
    asked = ~np.isnan(goal.means[0])

    def beside_goal(rows: Rows, means: Array, variances: Array) -> Groups:
        return Groups(
            np.r_[goal.sizes, rows.effective_count()],
            np.vstack([goal.means, means])[:, asked],
            np.vstack([goal.variances, variances])[:, asked],
        )

    to_standard, zeros = stats.scaler.scale / stats.rough.scale, np.zeros(len(asked))
    varies = after.inverse_deviation > 0
    deviations = np.divide(to_standard, after.inverse_deviation, out=zeros.copy(), where=varies)
    means = (after.mean - stats.rough_mean) * to_standard
    balance = Balance.between(
        np.array(stats.schema.names)[asked].tolist(),
        ["target", "sample"],
        beside_goal(stats.rows, zeros, stats.varies * 1.0),
        beside_goal(stats.rows.weighted(solution.weights), means, deviations**2),
        focus=0 if goal.sizes[0] else 1,
    )
    return replace(balance, tolerance=0.01)
