"""Weighers on the dual solver. A method supplies its pairs, its features, or the means to match."""

from dataclasses import dataclass, replace
from typing import NamedTuple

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
from stablefit._data.schema import MAX_COLUMNS, Schema
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.ess_search import Limits, solve
from stablefit._solvers.weight_function import Solution
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Device, Seed
from stablefit._utils.validation import check_choice, check_number, check_width
from stablefit._weighers.base import Weigher
from stablefit._weighers.column_stats import ColumnStats, Pairs
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.fit import Fitted
from stablefit._weighers.reporting import make_report

# A column's Fourier features are nearly collinear. A lower λ would spend ESS, and thousands of
# passes, on their faint differences.
RFF_RIDGE = 0.03
_FURTHEST = 1e4  # deviations between a mean and its target


class PairProblem(NamedTuple):
    """Standardised features, the terms of theirs to make small, and the columns' pairs."""

    features: FeatureMap
    terms: Terms
    pairs: Pairs


@dataclass(kw_only=True, eq=False, repr=False)
class DualWeigher(Weigher):
    """Its fields are the options. A subclass that is a dataclass too inherits them."""

    min_ess: float = 0.5
    min_weight: float = 0.05
    max_weight: float | None = None
    max_iter: int = 2000
    tol: float = 1e-4
    random_state: Seed = None
    device: Device = "cpu"
    verbose: bool | None = None
    missing: str = "error"

    _takes_packed = True

    def _plain_options(self) -> dict[str, object]:
        return super()._plain_options() | {"device": str(self.device)}

    def _limits(self) -> Limits:
        cuda.resolve(self.device)
        return super()._limits()

    def _measure(self, rows: Rows, schema: Schema) -> ColumnStats:
        return ColumnStats(rows.on(cuda.resolve(self.device)), schema)

    def _fit_pairs(self, stats: ColumnStats, problem: PairProblem, limits: Limits) -> Fitted:
        features, terms, pairs = problem
        solution, fourier = self._minimise(stats, problem, limits), None
        if isinstance(features, FourierMap) and (asked := terms.pair_weights > 0).any():
            names = np.repeat(stats.schema.names, features.count).tolist()
            after = standardise(stats.rows.weighted(solution.weights).moments(features), names)[2]
            fourier = np.abs(terms.correlation[asked]).mean(), np.abs(after[asked]).mean()
        reference = DriftReference.under(solution.function, stats)
        report = make_report(
            type(self).__name__, stats, pairs, solution, fourier=fourier, reference=reference
        )
        return Fitted(solution, report, solution.ess < 1 and _overfits(terms, stats.rows))

    def _minimise(self, stats: ColumnStats, problem: PairProblem, limits: Limits) -> Solution:
        usual = stats.outside_rare_levels(problem.features)
        return self._run(stats.rows, stats.sample, problem.features, problem.terms, usual, limits)

    def _match_means(
        self,
        stats: ColumnStats,
        rows: Rows,
        features: FeatureMap,
        moments: Array,
        goal: Array,
        limits: Limits,
    ) -> tuple[Solution, bool]:
        """Weights for `rows` that move the features' means to `goal`, where that is not NaN, and
        whether they overfit. `moments` are the features' in those rows."""
        mean, factor, correlation = standardise(moments, ["feature"] * len(goal))
        factor = factor * ~np.isnan(goal)
        goal, no_pairs = np.nan_to_num(goal), np.zeros_like(correlation)
        offsets = (mean - goal) * factor
        if np.abs(offsets).max() > _FURTHEST:
            name = stats.schema.names[np.abs(offsets).argmax() // features.count]
            raise ValueError(f"Column {name!r} is too far from its target for any weights.")
        terms = Terms(no_pairs, (factor > 0) * 1.0, correlation, np.zeros((2, len(goal))), offsets)
        # Given `usual`, the solver starts from the correlations, which are this problem's Hessian.
        usual = stats.outside_rare_levels(features)
        usual = np.zeros(len(goal)) if usual is None else usual
        sample = stats.sample if rows is stats.rows else rows.sample()
        centred = features.standardised(goal, factor)
        return self._run(rows, sample, centred, terms, usual, limits), _overfits(terms, rows)

    def _run(
        self,
        rows: Rows,
        sample: Rows,
        features: FeatureMap,
        terms: Terms,
        usual: Array | None,
        limits: Limits,
    ) -> Solution:
        device = cuda.resolve(self.device)
        is_entropy = limits.objective == "entropy"
        dual = Dual(rows, features, terms, limits.low, limits.high, device, usual, is_entropy)
        verbose = self.verbose if rows.is_first else False
        with progress_bar(verbose, desc=type(self).__name__, unit=" passes") as bar:

            def on_pass(ess: float) -> None:
                bar.set_postfix_str(f"ESS {ess:.3f}", refresh=False)
                bar.update()

            return solve(dual, sample, limits, on_pass)


def _overfits(terms: Terms, rows: Rows) -> bool:
    return 2 * len(terms.means) > rows.count


@dataclass(kw_only=True, eq=False, repr=False)
class MappedWeigher(DualWeigher):
    """The user chooses the features, so a method supplies only its pairs of columns."""

    features: str = "rank"
    n_frequencies: int = 10

    def _limits(self) -> Limits:
        check_choice(self.features, "features", ["rank", "linear", "rff"])
        check_number(self.n_frequencies, "n_frequencies", 1, integer=True)
        ridge = RFF_RIDGE if self.features == "rff" else 0.0
        return replace(super()._limits(), least_ridge=ridge)

    def _decorrelate(self, stats: ColumnStats, pair_weights: Array, limits: Limits) -> Fitted:
        """`pair_weights` is symmetric, between the matrix's columns, and 0 for pairs to leave."""
        features, correlation = self._standard_features(stats)
        pairs = stats.pairs(pair_weights, correlation if self.features == "rank" else None)
        between_features = np.kron(pairs.weights, np.ones((features.count, features.count)))
        on_means = mean_weights(stats.rough, stats.ranks, stats.rough_mean)
        terms = Terms(between_features, on_means.repeat(features.count), correlation)
        return self._fit_pairs(stats, PairProblem(features, terms, pairs), limits)

    def _standard_features(self, stats: ColumnStats) -> tuple[FeatureMap, Array]:
        """The chosen features with a mean of 0 and a deviation of 1, and their correlations."""
        if self.features == "linear":
            return stats.standard, stats.correlation
        rough: FeatureMap = stats.ranks
        if self.features == "rff":
            count, rng = self.n_frequencies, check_random_state(self.random_state)
            width = len(stats.schema.names) * count
            check_width(width, MAX_COLUMNS, f" of features at n_frequencies={count}")
            inner = past_outliers(stats.standard, stats.sample)
            rough = stats.rows.agree_on(lambda: FourierMap.draw(inner, count, rng))
        names = np.repeat(stats.schema.names, rough.count).tolist()
        mean, factor, correlation = standardise(stats.rows.moments(rough), names)
        return rough.standardised(mean, factor), correlation
