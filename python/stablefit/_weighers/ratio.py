"""Weighers whose weights are a density ratio that a classifier estimates."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from stablefit._data.features import RankMap, standardise
from stablefit._solvers import ratio
from stablefit._solvers.ess_search import Limits
from stablefit._solvers.weight_function import Solution, WeightFunction, settle
from stablefit._utils.messages import warn
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Estimator
from stablefit._utils.validation import check_number, check_width
from stablefit._weighers.base import Weigher
from stablefit._weighers.column_stats import ColumnStats, Pairs, between_groups
from stablefit._weighers.drift_reference import DriftReference
from stablefit._weighers.fit import Fitted
from stablefit._weighers.reporting import make_report

_MAX_COLUMNS = 1024
_MOST_FACTOR = 4.0  # an even binary column's. A rare level's own would make it a far outlier.

# From the columns to encode, the rows' shares and a generator: an encoder, and if it converged.
FitEncoder = Callable[[Array, Array, np.random.RandomState], tuple[ratio.Encoder, bool]]


class RatioWeigher(Weigher):
    classifier: Estimator
    n_folds: int

    def _check_options(self) -> None:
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

    def _plain_options(self) -> dict[str, object]:
        if self.classifier is not None:
            raise ValueError(
                f"A {type(self).__name__} with a classifier of your own cannot be saved without "
                "pickle. Use the default classifier, or pickle the weigher."
            )
        return super()._plain_options()

    def _make_independent(
        self,
        stats: ColumnStats,
        groups: Array,
        limits: Limits,
        n_encoded: int = 0,
        fit_encoder: FitEncoder | None = None,
    ) -> Fitted:
        """Weights under which groups of columns are independent. `groups` labels each column.

        The first `n_encoded` columns reach the classifier through an encoder, and the rest ranked.
        """
        rows, names = stats.rows, stats.schema.names
        check_width(len(names), _MAX_COLUMNS)
        mean, factor, correlation = standardise(rows.moments(stats.ranks), names)
        pairs = stats.pairs(between_groups(groups), correlation)
        ranks = stats.ranks.standardised(mean, np.minimum(factor, _MOST_FACTOR))
        features = RankMap(ranks.knots[n_encoded:], ranks.values[n_encoded:])
        score, n_iter, converged = rows.lead(
            lambda: self._learn(stats, features, groups, pairs, limits, fit_encoder)
        )
        function = WeightFunction(score, limits.low, limits.high)
        settled = settle(function, rows, function.clipped_scores(rows), limits.spread)
        solution = Solution(*settled, n_iter, converged)
        reference = DriftReference.under(solution.function, stats)
        report = make_report(type(self).__name__, stats, pairs, solution, reference=reference)
        return Fitted(solution, report)

    def _learn(
        self,
        stats: ColumnStats,
        features: RankMap,
        groups: Array,
        pairs: Pairs,
        limits: Limits,
        fit_encoder: FitEncoder | None,
    ) -> tuple[ratio.RatioScore, int, bool]:
        rng = check_random_state(self.random_state)
        X, shares = ratio.distinct_rows(stats.sample)
        encoder, converged = None, True
        if fit_encoder is not None:
            encoder, converged = fit_encoder(X[:, : -len(features.knots)], shares, rng)
        score, runs = ratio.RatioScore(features, encoder, []), [(1, converged)]
        ridge = ratio.ridge_for(X)

        def train(inputs: Array, labels: Array) -> Array | Estimator:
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
                warn(warning.message, warning.category)
            runs.append((1, not any(issubclass(w.category, ConvergenceWarning) for w in caught)))
            return model

        with progress_bar(
            self.verbose, desc=type(self).__name__, total=self.n_folds, unit=" folds"
        ) as bar:
            score = ratio.cross_fit(
                score, X, shares, pairs.merged(groups), self.n_folds, train, rng
            )
        if not pairs.weights.any():  # nothing can be decorrelated, so the weights stay equal
            limits = replace(limits, min_ess=1)
        score = ratio.tempered(score, X, shares, limits)
        return score, max(steps for steps, _ in runs), all(done for _, done in runs)
