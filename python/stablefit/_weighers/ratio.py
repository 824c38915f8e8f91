"""Weighers whose weights are a density ratio that a classifier estimates."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from stablefit._data.features import RankMap, standardise
from stablefit._data.table import Table
from stablefit._solvers import ratio
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution, WeightFunction, settle
from stablefit._utils.messages import warn
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Estimator
from stablefit._utils.validation import check_number, check_width
from stablefit._weighers.base import Weigher
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.report import Report

_MAX_COLUMNS = 1024
_MOST_FACTOR = 4.0  # an even binary column's. A rare level's own would make it a far outlier.


class RatioWeigher(Weigher):
    classifier: Estimator
    n_folds: int

    @abstractmethod
    def _groups(self, table: Table, stats: ColumnStats) -> Array:
        """A label for each of the matrix's columns. The weights make the groups independent."""

    def _encoder(
        self, bundles: Array, shares: Array, limits: Limits, rng: np.random.RandomState
    ) -> tuple[Any, bool]:
        """For the columns that the method adds, an encoder and whether it converged."""
        return None, True

    def _check_options(self) -> Limits:
        check_number(self.n_folds, "n_folds", 2, 100, integer=True)
        model = self.classifier
        scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
        if model is not None and (
            isinstance(model, type) or not scores or not is_classifier(model)
        ):
            raise ValueError(
                "classifier must be a scikit-learn classifier with predict_proba or "
                f"decision_function; got {model!r}."
            )
        return super()._check_options()

    def _plain_options(self) -> dict[str, Any]:
        if self.classifier is not None:
            raise ValueError(
                f"A {type(self).__name__} with a classifier of your own cannot be saved without "
                "pickle. Use the default classifier, or pickle the weigher."
            )
        return super()._plain_options()

    def _solve(self, table: Table, stats: ColumnStats, limits: Limits) -> tuple[Solution, Report]:
        rows, names, groups = stats.rows, stats.schema.names, self._groups(table, stats)
        check_width(len(names), _MAX_COLUMNS)
        mean, factor, correlation = standardise(rows.moments(stats.ranks), names)
        pairs = stats.target((groups != groups[:, None]).astype(np.float64), correlation)
        factor = np.minimum(factor, _MOST_FACTOR)
        ranks, width = stats.ranks.standardised(mean, factor), len(table.schema.sources)
        features = RankMap(ranks.knots[-width:], ranks.values[-width:])
        fitted = None
        with rows.comm.together():
            if rows.comm.rank == 0:
                fitted = self._learn(
                    stats, features, stats.merged(groups), bool(pairs.any()), limits
                )
        score, n_iter, converged = rows.comm.share(fitted)
        function = WeightFunction(score, limits.low, limits.high)
        settled = settle(function, rows, function.clipped_scores(rows), limits.spread)
        solution = Solution(*settled, n_iter, converged)
        self._overfitted = False
        return solution, stats.report(type(self).__name__, solution)

    def _learn(
        self, stats: ColumnStats, features: RankMap, groups: Array, needed: bool, limits: Limits
    ) -> tuple[ratio.RatioScore, int, bool]:
        rng = check_random_state(self.random_state)
        X, shares = ratio.distinct_rows(stats.sample)
        encoder, converged = self._encoder(X[:, : -len(features.knots)], shares, limits, rng)
        score, runs = ratio.RatioScore(features, encoder, []), [(1, converged)]
        ridge = ratio.ridge_for(X)

        def train(inputs: Array, labels: Array) -> Any:
            bar.update()
            if self.classifier is None:
                form, steps, done = ratio.fit_quadratic(inputs, labels, ridge, limits)
                runs.append((steps, done))
                return form
            model = clone(self.classifier)
            unseeded = [
                k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
            ]
            model.set_params(**dict.fromkeys(unseeded, int(rng.randint(2**31))))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                order = rng.permutation(len(labels))
                model.fit(inputs[order], labels[order])
            for warning in caught:
                warn(warning.message)
            runs.append((1, not any(w.category is ConvergenceWarning for w in caught)))
            return model

        with progress_bar(
            self.verbose, desc=type(self).__name__, total=self.n_folds, unit=" folds"
        ) as bar:
            score = ratio.cross_fit(score, X, shares, groups, self.n_folds, train, rng)
        score = ratio.tempered(score, X, shares, limits if needed else replace(limits, min_ess=1))
        return score, max(steps for steps, _ in runs), all(done for _, done in runs)
