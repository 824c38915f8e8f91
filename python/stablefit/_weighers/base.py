"""What the weighers on the dual solver share. A method supplies its features and its pairs."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from stablefit import _cuda
from stablefit._features import FeatureMap, FourierMap, mean_weights, rough_maps, standardise
from stablefit._progress import progress_bar
from stablefit._rows import Rows
from stablefit._solvers.dual import Dual, Terms
from stablefit._solvers.floor import Limits, solve
from stablefit._table import MAX_COLUMNS, Schema, learn_table, read_table
from stablefit._validation import (
    Array,
    check_choice,
    check_number,
    check_weight_limits,
    check_width,
)
from stablefit._weighers.report import Report

# Parting features this alike would spend the whole ESS on shrinking their variance.
_NOT_SEPARABLE = 0.9999
# A column's Fourier features are nearly collinear. A lower λ would spend ESS, and thousands of
# passes, on their faint differences.
_RFF_RIDGE = 0.03


class Weigher(BaseEstimator, ABC):
    features: str
    n_frequencies: int
    random_state: Any
    min_ess: float
    min_weight: float
    max_weight: float | None
    max_iter: int
    tol: float
    device: Any
    verbose: bool | None

    @abstractmethod
    def _pair_weights(self, schema: Schema) -> Array:
        """P between the matrix's columns, with 0 for the pairs to leave alone."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn a weight for each row.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            A frame's string and categorical columns are one-hot encoded, each as one group.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            Weights that the rows already have. A weight of 2 counts as the row twice.

        Returns
        -------
        self
        """
        matrix, base, schema = learn_table(self, X, sample_weight)
        return self._fit_rows(Rows(matrix, base), schema)

    def weigh(self, X: Any) -> Array:
        """Weights for new rows, from the function that gave ``weights_``, and never above those.

        Their mean is near 1 if the new rows are like the training rows, and there were many of
        those for each pair of columns.

        Parameters
        ----------
        X : array or data frame with the columns seen in `fit`

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self, "weights_")
        return self._weigh_rows(Rows(read_table(self, X, self._schema)))

    def report(self) -> Report:
        """What the weights did to the training rows. Print it, or read its attributes."""
        check_is_fitted(self, "weights_")
        return self._report

    def _weigh_rows(self, rows: Rows) -> Array:
        if self._overfitted:
            warnings.warn(
                "The weigher had fewer than two rows for each pair of features, so its weights "
                "carry over poorly to new rows. Fit a weigher on those rows instead.",
                stacklevel=3,
            )
        weights = self._function.finish(self._function.clipped_scores(rows))
        return np.minimum(weights, self._report.max_weight, out=weights)

    def _features_per_column(self, n_columns: int) -> int:
        check_choice(self.features, "features", ["rank", "linear", "rff"])
        check_number(self.n_frequencies, "n_frequencies", 1, integer=True)
        count = self.n_frequencies if self.features == "rff" else 1
        check_width(n_columns * count, MAX_COLUMNS, f" of features at n_frequencies={count}")
        return count

    def _fit_rows(self, rows: Rows, schema: Schema) -> Self:
        min_ess, low, high = check_weight_limits(self.min_ess, self.min_weight, self.max_weight)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(self.tol, "tol", 0)
        limits = Limits(
            min_ess, self.max_iter, float(self.tol), _RFF_RIDGE * (self.features == "rff")
        )
        device = _cuda.resolve(self.device)
        pairs, names = self._pair_weights(schema), schema.names
        count, sample = self._features_per_column(len(names)), rows.sample()
        feature_names = np.repeat(names, count).tolist()
        linear, ranks = rough_maps(sample)
        mean, factor, before = standardise(rows.moments(linear), names)
        varies, holds = factor > 0, mean_weights(linear, ranks, mean)
        columns = linear.standardised(mean, factor)
        features: FeatureMap = columns
        correlation = before
        if self.features != "linear":
            rng = check_random_state(self.random_state)
            rough = ranks if self.features == "rank" else FourierMap.draw(columns, count, rng)
            mean, factor, correlation = standardise(rows.moments(rough), feature_names)
            features = rough.standardised(mean, factor)
        likeness = correlation if self.features == "rank" else before
        targeted = (pairs > 0) & varies & varies[:, None]
        alike = targeted & (np.abs(likeness) > _NOT_SEPARABLE)
        pairs = np.kron(pairs * (targeted & ~alike), np.ones((count, count)))
        terms = Terms(pairs, holds.repeat(count), correlation)
        dual = Dual(rows, features, terms, low, high, device)

        with progress_bar(self.verbose, desc=type(self).__name__, unit=" passes") as bar:

            def on_pass(ess: float) -> None:
                bar.set_postfix_str(f"ESS {ess:.3f}", refresh=False)
                bar.update()

            solution = solve(dual, sample, limits, on_pass)

        weights = solution.weights
        weighted = Rows(rows.X, weights if rows.base is None else weights * rows.base)
        fourier = None
        if self.features == "rff" and pairs.any():
            after = standardise(weighted.moments(features), feature_names)[2]
            fourier = np.abs(correlation[pairs > 0]).mean(), np.abs(after[pairs > 0]).mean()
        first_level = np.diff(schema.sources, prepend=-1) > 0
        categorical = np.bincount(schema.sources)[schema.sources] > 1
        self._report: Report = Report(
            n_rows=len(weights),
            ess=solution.ess,
            min_weight=float(weights.min()),
            max_weight=float(weights.max()),
            converged=solution.converged,
            n_iter=solution.n_iter,
            names=names,
            correlation_before=before,
            correlation_after=standardise(weighted.moments(linear), names)[2],
            not_separable=[(names[j], names[k]) for j, k in np.argwhere(np.triu(alike))],
            constant=[names[j] for j in np.flatnonzero(~varies)],
            _title=type(self).__name__,
            _fourier=fourier,
            _targeted=targeted,
            _basis=np.flatnonzero(varies & ~(first_level & categorical)),
        )
        self._schema, self._function = schema, solution.function
        self._overfitted: bool = solution.ess < 1 and 2 * len(terms.means) > len(weights)
        self.weights_, self.ess_ = weights, solution.ess
        self.converged_, self.n_iter_ = solution.converged, solution.n_iter
        if not solution.converged:
            left = np.abs(self._report.correlation_after[targeted]).max(initial=0)
            warnings.warn(
                f"{type(self).__name__} stopped at max_iter={self.max_iter} with an ESS of "
                f"{self.ess_:.3f} (the floor is {self.min_ess}) and correlations of up to "
                f"{left:.3f} left. The weights respect their limits, but are not the best. "
                "Raise max_iter, tol or min_ess.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self
