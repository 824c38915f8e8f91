from typing import Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.estimator import all_or_nothing
from stablefit._data.features import halves_map
from stablefit._data.rows import Rows
from stablefit._data.table import learn_table
from stablefit._estimators.linear import LinearClassifier, log_probabilities
from stablefit._solvers.linear import logistic
from stablefit._solvers.weight_function import Solution, within_limits
from stablefit._utils.messages import warn
from stablefit._utils.types import TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.global_balancer import GlobalBalancer
from stablefit._weighers.report import Report

_MOST_ROUNDS = 30
_MOST_LOSS = 10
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
    min_ess, min_weight, max_weight, max_iter, tol, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    classes_, coef_, coef_names_, intercept_
        As for `DWRClassifier`.
    weights_, ess_, converged_
        As for `Decorrelator`.
    n_iter_ : int
        The number of rounds.

    References
    ----------
    Shen, Cui, Kuang and Li. Causally Regularized Learning on Data with Agnostic Bias. ACM
    Multimedia, 2018.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.CRLRClassifier().fit(X > 0, y > 0).predict_proba(X[:3] > 0).shape
    (3, 2)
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
        missing: str = "error",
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
        self.missing = missing

    @all_or_nothing
    def fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> Self:
        """Learn the weights and the model. The arguments are those of `DWRClassifier.fit`."""
        check_number(self.loss_weight, "loss_weight", 0, 10)
        check_number(self.alpha, "alpha", 0)
        check_number(self.l1_ratio, "l1_ratio", 0, 1)
        balancer = GlobalBalancer()
        shared = balancer.get_params().keys() & self.get_params().keys()
        limits = balancer.set_params(
            **{name: getattr(self, name) for name in shared}
        )._check_options()
        table = learn_table(self, X, y, sample_weight)
        target, rows, schema = self._read_target(table), table.rows, table.schema
        matrix, sample_weight = rows.X, rows.sample_weight
        lean, weights, change, rounds = np.ones(len(matrix)), np.zeros(len(matrix)), np.inf, 0
        halves = _native.features(matrix, halves_map(rows.sample())).round()  # split once for all
        halves = halves.astype(np.float32) if self.tol >= 1e-5 else halves
        leaning = ColumnStats(Rows(halves, sample_weight), schema)
        while change > _SETTLED and rounds < _MOST_ROUNDS:
            leaning.rows = Rows(halves, sample_weight).weighted(lean).in_memory()
            leaning.sample = leaning.rows.sample()
            balanced = balancer._minimise(leaning, *balancer._problem(table, leaning)[:2], limits)
            scores = lean * balanced.weights
            previous = weights
            function, weights, ess = within_limits(
                scores, rows, limits.low, limits.high, limits.spread
            )
            weighted = rows.weighted(weights).in_memory()
            self.coef_, self.intercept_ = logistic(
                weighted, target, schema.names, self.alpha, self.l1_ratio
            )
            # Half steps, since full ones can swing between two fits.
            fit = log_probabilities(matrix @ self.coef_.T + self.intercept_)
            losses = np.minimum(-fit[np.arange(len(target)), target], _MOST_LOSS)
            lean = np.sqrt(lean * np.exp(-self.loss_weight * losses))
            change, rounds = (
                np.sqrt(np.average((weights - previous) ** 2, weights=sample_weight)),
                rounds + 1,
            )
        self._schema, self.ess_, self.n_iter_ = schema, ess, rounds
        self.weights_ = table.spread(weights)
        self.converged_ = bool(change <= _SETTLED and balanced.converged)
        solution = Solution(function, weights, ess, rounds, self.converged_)
        self._report = ColumnStats(rows, schema).report_all_pairs(type(self).__name__, solution)
        if not balanced.converged:
            warn(
                f"CRLRClassifier's balancing stopped at max_iter={self.max_iter}.",
                ConvergenceWarning,
            )
        if change > _SETTLED:
            warn(
                f"CRLRClassifier's weights still moved by {change:.3f} after {rounds} rounds. "
                "Lower loss_weight, or raise alpha.",
                ConvergenceWarning,
            )
        return self

    def report(self) -> Report:
        """What the weights did to the training rows."""
        check_is_fitted(self, "weights_")
        return self._report
