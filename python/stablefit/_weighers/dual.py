"""Weighers on the dual solver. A method supplies its features and its pairs."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from stablefit._backend import cuda
from stablefit._data.features import (
    FeatureMap,
    FourierMap,
    mean_weights,
    past_outliers,
    standardise,
)
from stablefit._data.rows import Rows
from stablefit._data.schema import MAX_COLUMNS
from stablefit._data.table import Table
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.ess_search import Limits, solve
from stablefit._solvers.weight_function import Solution
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Device
from stablefit._utils.validation import check_choice, check_number, check_width
from stablefit._weighers.base import Weigher
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.report import Report

# A column's Fourier features are nearly collinear. A lower λ would spend ESS, and thousands of
# passes, on their faint differences.
RFF_RIDGE = 0.03
_FURTHEST = 1e4  # deviations between a mean and its target


class DualWeigher(Weigher):
    device: Device
    _takes_packed = True

    def _plain_options(self) -> dict[str, Any]:
        return super()._plain_options() | {"device": str(self.device)}

    def _check_options(self) -> Limits:
        cuda.resolve(self.device)
        return super()._check_options()

    @property
    def _card(self) -> Any:
        return cuda.resolve(self.device)

    def _match(
        self,
        stats: ColumnStats,
        rows: Rows,
        features: FeatureMap,
        moments: Array,
        goal: Array,
        limits: Limits,
    ) -> Solution:
        """Weights for `rows` that move the features' means to `goal`, where that is not NaN.

        `moments` are the features' in those rows.
        """
        mean, factor, correlation = standardise(moments, ["feature"] * len(goal))
        factor = factor * ~np.isnan(goal)
        goal, nothing = np.nan_to_num(goal), np.zeros_like(correlation)
        gaps = (mean - goal) * factor
        if np.abs(gaps).max() > _FURTHEST:
            name = stats.schema.names[np.abs(gaps).argmax() * len(stats.schema.names) // len(gaps)]
            raise ValueError(f"Column {name!r} is too far from its target for any weights.")
        terms = Terms(nothing, (factor > 0) * 1.0, correlation, np.zeros((2, len(goal))), gaps)
        # Given `usual`, the solver starts from the correlations, which are this problem's Hessian.
        usual = stats.outside_rare_levels(features)
        usual = np.zeros(len(goal)) if usual is None else usual
        self._overfitted = 2 * len(terms.means) > rows.count
        sample = stats.sample if rows is stats.rows else rows.sample()
        return self._run(rows, sample, features.standardised(goal, factor), terms, usual, limits)

    def _minimise(
        self, stats: ColumnStats, features: FeatureMap, terms: Terms, limits: Limits
    ) -> Solution:
        usual = stats.outside_rare_levels(features)
        return self._run(stats.rows, stats.sample, features, terms, usual, limits)

    def _run(
        self,
        rows: Rows,
        sample: Rows,
        features: FeatureMap,
        terms: Terms,
        usual: Array | None,
        limits: Limits,
    ) -> Solution:
        dual = Dual(rows, features, terms, limits.low, limits.high, self._card, usual)
        verbose = self.verbose if rows.comm.rank == 0 else False
        with progress_bar(verbose, desc=type(self).__name__, unit=" passes") as bar:

            def on_pass(ess: float) -> None:
                bar.set_postfix_str(f"ESS {ess:.3f}", refresh=False)
                bar.update()

            return solve(dual, sample, limits, on_pass)


class PairWeigher(DualWeigher):
    """It parts pairs of features."""

    @abstractmethod
    def _problem(self, table: Table, stats: ColumnStats) -> tuple[FeatureMap, Terms, Array]:
        """The standardised features, the terms to make small, and the features' correlations."""

    def _solve(self, table: Table, stats: ColumnStats, limits: Limits) -> tuple[Solution, Report]:
        rows, name = stats.rows, type(self).__name__
        features, terms, before = self._problem(table, stats)
        solution = self._minimise(stats, features, terms, limits)
        fourier, pairs = None, terms.pair_weights > 0
        if isinstance(features, FourierMap) and pairs.any():
            names = np.repeat(stats.schema.names, features.count).tolist()
            after = standardise(rows.weighted(solution.weights).moments(features), names)[2]
            fourier = np.abs(before[pairs]).mean(), np.abs(after[pairs]).mean()
        self._overfitted = solution.ess < 1 and 2 * len(terms.means) > rows.count
        return solution, stats.report(name, solution, fourier)


class MappedWeigher(PairWeigher):
    """The user chooses the features, so a method supplies only its pairs."""

    features: str
    n_frequencies: int

    @abstractmethod
    def _pair_weights(self, table: Table, stats: ColumnStats) -> Array:
        """P between the matrix's columns, with 0 for the pairs to leave alone."""

    def _check_options(self) -> Limits:
        check_choice(self.features, "features", ["rank", "linear", "rff"])
        check_number(self.n_frequencies, "n_frequencies", 1, integer=True)
        ridge = RFF_RIDGE if self.features == "rff" else 0.0
        return replace(super()._check_options(), least_ridge=ridge)

    def _problem(self, table: Table, stats: ColumnStats) -> tuple[FeatureMap, Terms, Array]:
        rows, names = stats.rows, stats.schema.names
        count = self.n_frequencies if self.features == "rff" else 1
        check_width(len(names) * count, MAX_COLUMNS, f" of features at n_frequencies={count}")
        pairs = self._pair_weights(table, stats)
        features: FeatureMap = stats.standard
        correlation = stats.correlation
        if self.features != "linear":
            rough = stats.ranks
            if self.features == "rff":
                rng = check_random_state(self.random_state)
                inner = past_outliers(stats.standard, stats.sample)
                rough = rows.comm.share(FourierMap.draw(inner, count, rng))
            mean, factor, correlation = standardise(
                rows.moments(rough), np.repeat(names, count).tolist()
            )
            features = rough.standardised(mean, factor)
        pairs = stats.target(pairs, correlation if self.features == "rank" else None)
        holds = mean_weights(stats.rough, stats.ranks, stats.rough_mean)
        terms = Terms(np.kron(pairs, np.ones((count, count))), holds.repeat(count), correlation)
        return features, terms, correlation
