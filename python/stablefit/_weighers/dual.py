"""Weighers on the dual solver. A method supplies its features and its pairs."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from stablefit import _cuda
from stablefit._features import FeatureMap, FourierMap, mean_weights, standardise
from stablefit._progress import progress_bar
from stablefit._schema import MAX_COLUMNS, Table
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.floor import Limits, solve
from stablefit._solvers.weight_function import Solution
from stablefit._validation import Array, check_choice, check_number, check_width
from stablefit._weighers.base import Weigher
from stablefit._weighers.report import Report
from stablefit._weighers.survey import Survey

# A column's Fourier features are nearly collinear. A lower λ would spend ESS, and thousands of
# passes, on their faint differences.
_RFF_RIDGE = 0.03


class DualWeigher(Weigher):
    device: Any

    @abstractmethod
    def _problem(self, table: Table, survey: Survey) -> tuple[FeatureMap, Terms, Array]:
        """The standardised features, the terms to make small, and the features' correlations."""

    def _plain_options(self) -> dict[str, Any]:
        return super()._plain_options() | {"device": str(self.device)}

    def _check_options(self) -> Limits:
        _cuda.resolve(self.device)
        return super()._check_options()

    def _solve(self, table: Table, survey: Survey, limits: Limits) -> tuple[Solution, Report]:
        rows, name = survey.rows, type(self).__name__
        features, terms, before = self._problem(table, survey)
        dual = Dual(rows, features, terms, limits.low, limits.high, _cuda.resolve(self.device))
        verbose = self.verbose if rows.team.rank == 0 else False
        with progress_bar(verbose, desc=name, unit=" passes") as bar:

            def on_pass(ess: float) -> None:
                bar.set_postfix_str(f"ESS {ess:.3f}", refresh=False)
                bar.update()

            solution = solve(dual, survey.sample, limits, on_pass)

        fourier, pairs = None, terms.pair_weights > 0
        if isinstance(features, FourierMap) and pairs.any():
            names = np.repeat(survey.schema.names, features.count).tolist()
            after = standardise(rows.weighted(solution.weights).moments(features), names)[2]
            fourier = np.abs(before[pairs]).mean(), np.abs(after[pairs]).mean()
        self._overfitted = solution.ess < 1 and 2 * len(terms.means) > rows.count
        return solution, survey.report(name, solution, fourier)


class MappedWeigher(DualWeigher):
    """The user chooses the features, so a method supplies only its pairs."""

    features: str
    n_frequencies: int

    @abstractmethod
    def _pair_weights(self, table: Table, survey: Survey) -> Array:
        """P between the surveyed columns, with 0 for the pairs to leave alone."""

    def _check_options(self) -> Limits:
        check_choice(self.features, "features", ["rank", "linear", "rff"])
        check_number(self.n_frequencies, "n_frequencies", 1, integer=True)
        return replace(super()._check_options(), least_ridge=_RFF_RIDGE * (self.features == "rff"))

    def _problem(self, table: Table, survey: Survey) -> tuple[FeatureMap, Terms, Array]:
        rows, names = survey.rows, survey.schema.names
        count = self.n_frequencies if self.features == "rff" else 1
        check_width(len(names) * count, MAX_COLUMNS, f" of features at n_frequencies={count}")
        pairs = self._pair_weights(table, survey)
        features: FeatureMap = survey.standard
        correlation = survey.correlation
        if self.features != "linear":
            rough = survey.ranks
            if self.features == "rff":
                rng = check_random_state(self.random_state)
                rough = rows.team.share(FourierMap.draw(survey.standard, count, rng))
            mean, factor, correlation = standardise(
                rows.moments(rough), np.repeat(names, count).tolist()
            )
            features = rough.standardised(mean, factor)
        pairs = survey.target(pairs, correlation if self.features == "rank" else None)
        holds = mean_weights(survey.rough, survey.ranks, survey.rough_mean)
        terms = Terms(np.kron(pairs, np.ones((count, count))), holds.repeat(count), correlation)
        return features, terms, correlation
