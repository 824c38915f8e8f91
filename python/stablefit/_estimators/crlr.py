import warnings
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from stablefit import _native
from stablefit._estimators.linear import LinearClassifier
from stablefit._features import halves_map
from stablefit._rows import Rows
from stablefit._schema import Table
from stablefit._solvers.linear import logistic
from stablefit._solvers.weight_function import Solution, within_limits
from stablefit._table import learn_table
from stablefit._validation import Array, check_number
from stablefit._weighers.global_balancer import GlobalBalancer
from stablefit._weighers.report import Report
from stablefit._weighers.survey import Survey

_MOST_ROUNDS = 30
_SETTLED = 1e-3  # the root-mean-square change of the weights in a round


class CRLRClassifier(LinearClassifier):
    """Causally regularised logistic regression: weights and coefficients, fitted in turn.

    The weights balance every column against the others, as `GlobalBalancer` does, and also lean
    toward the rows that the model fits.

    Parameters
    ----------
    loss_weight : float, default=0.1
        Before balancing, a row's weight is exp(−loss_weight · its log loss). At 0 the weights are
        a `GlobalBalancer`'s.
    alpha : float, default=1e-4
    l1_ratio : float, default=0.0
        As for `DWRClassifier`.
    min_ess, min_weight, max_weight, max_iter, tol, verbose
        As for `Decorrelator`.

    Attributes
    ----------
    classes_, coef_, coef_names_, intercept_
        As for `DWRClassifier`.
    weights_, ess_, converged_
        As for `Decorrelator`.
    n_iter_ : int
        The number of rounds.
    """

    def __init__(
        self,
        *,
        loss_weight: float = 0.1,
        alpha: float = 1e-4,
        l1_ratio: float = 0.0,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        verbose: bool | None = None,
    ) -> None:
        self.loss_weight = loss_weight
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the weights and the model. The arguments are those of `DWRClassifier.fit`."""
        check_number(self.loss_weight, "loss_weight", 0, 10)
        check_number(self.alpha, "alpha", 0)
        check_number(self.l1_ratio, "l1_ratio", 0, 1)
        balancer = GlobalBalancer()
        shared = balancer.get_params().keys() & self.get_params().keys()
        limits = balancer.set_params(
            **{name: getattr(self, name) for name in shared}
        )._check_options()
        matrix, base, schema = learn_table(self, X, sample_weight)
        target, rows = self._read_target(y, len(matrix), base), Rows(matrix, base)
        lean, weights, change, rounds = np.ones(len(matrix)), np.zeros(len(matrix)), np.inf, 0
        halves = _native.features(matrix, halves_map(rows.sample())).round()  # split once for all
        while change > _SETTLED and rounds < _MOST_ROUNDS:
            leaning = Rows(halves, lean if base is None else lean * base)
            scores = lean * balancer._fit_table(Table(leaning, schema)).weights_
            previous = weights
            function, weights, ess = within_limits(
                scores, rows, limits.low, limits.high, limits.spread
            )
            weighted = Rows(matrix, weights if base is None else weights * base)
            self.coef_, self.intercept_ = logistic(
                weighted, target, schema.names, self.alpha, self.l1_ratio
            )
            # Half steps, since full ones can swing between two fits.
            lean = np.sqrt(lean * np.exp(-self.loss_weight * self._losses(matrix, target)))
            change, rounds = (
                np.sqrt(np.average((weights - previous) ** 2, weights=base)),
                rounds + 1,
            )
        self._schema, self.weights_, self.ess_, self.n_iter_ = schema, weights, ess, rounds
        self.converged_ = bool(change <= _SETTLED and balancer.converged_)
        survey = Survey(rows, schema)
        survey.target((schema.sources != schema.sources[:, None]).astype(np.float64))
        solution = Solution(function, weights, ess, rounds, self.converged_)
        self._report = survey.report(type(self).__name__, solution)
        if change > _SETTLED:
            warnings.warn(
                f"CRLRClassifier's weights still moved by {change:.3f} after {rounds} rounds. "
                "Lower loss_weight, or raise alpha.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def report(self) -> Report:
        """What the weights did to the training rows."""
        check_is_fitted(self, "weights_")
        return self._report

    def _losses(self, matrix: Array, target: Array) -> Array:
        scores = matrix @ self.coef_.T + self.intercept_
        if scores.shape[1] == 1:
            scores = np.hstack([np.zeros_like(scores), scores])
        return np.minimum(-log_softmax(scores, axis=1)[np.arange(len(target)), target], 10)
