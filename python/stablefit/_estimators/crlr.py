"""Causally regularised logistic regression (CRLR).

Each round balances the columns, starting from prior weights that favour the rows which the model
fits well, and then fits the model again with the result. It ends when the weights stop changing.
Both steps start from the last round's result.
"""

from functools import partial
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._backend import _native
from stablefit._data.encoded_table import learn_table
from stablefit._data.estimator import all_or_nothing
from stablefit._data.features import halves_map
from stablefit._data.rows import Rows
from stablefit._estimators.linear import LinearClassifier, log_probabilities
from stablefit._solvers.linear import logistic
from stablefit._solvers.rebalance import Rebalancer
from stablefit._solvers.weight_function import Solution, within_limits
from stablefit._utils.convergence import ConvergenceWarning
from stablefit._utils.messages import warn
from stablefit._utils.types import TableLike, VectorLike
from stablefit._utils.validation import check_number
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.global_balancer import GlobalBalancer, balancing_problem
from stablefit._weighers.report import Report
from stablefit._weighers.reporting import make_report

_MOST_ROUNDS = 30
_MOST_LOSS = 10  # the cap on a row's log loss, so that its prior weight does not vanish
_SETTLED = 1e-3  # the root-mean-square change of the weights in a round


class CRLRClassifier(LinearClassifier):
    """Causally regularised logistic regression: weights and coefficients, fitted in turn.

    The weights balance every column against the others, as `GlobalBalancer` does, and also favour
    the rows that the model fits.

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
        options = self.get_params()
        shared = balancer.get_params().keys() & options.keys()
        limits = balancer.set_params(**{name: options[name] for name in shared})._limits()
        table = learn_table(self, X, y, sample_weight)
        target, rows, schema = self._read_target(table), table.rows, table.schema
        matrix, sample_weight = rows.X, rows.sample_weight
        prior, weights = np.ones(len(matrix)), np.zeros(len(matrix))
        change, rounds, model = np.inf, 0, None
        # Split each column at its median once, so that the split does not move with the weights.
        halves = _native.features(matrix, halves_map(rows.sample())).round()
        halves = halves.astype(np.float32) if self.tol >= 1e-5 else halves
        halves_stats = ColumnStats(Rows(halves, sample_weight), schema)
        rebalancer = Rebalancer()
        while change > _SETTLED and rounds < _MOST_ROUNDS:
            stats = halves_stats.for_rows(Rows(halves, sample_weight).weighted(prior).in_memory())
            problem = balancing_problem(stats)
            from_scratch = partial(balancer._minimise, stats, problem, limits)
            balanced = rebalancer.solve(stats.rows, problem.features, problem.terms, from_scratch)
            scores = prior * balanced.weights
            previous = weights
            function, weights, ess = within_limits(
                scores, rows, limits.low, limits.high, limits.spread
            )
            weighted = rows.weighted(weights).in_memory()
            model = logistic(weighted, target, schema.names, self.alpha, self.l1_ratio, model)
            self.coef_, self.intercept_ = model
            log_p = log_probabilities(matrix @ self.coef_.T + self.intercept_)
            losses = np.minimum(-log_p[np.arange(len(target)), target], _MOST_LOSS)
            # A geometric mean with the last prior, since full steps can swing between two fits.
            prior = np.sqrt(prior * np.exp(-self.loss_weight * losses))
            change = np.sqrt(np.average((weights - previous) ** 2, weights=sample_weight))
            rounds += 1
        self._schema, self.ess_, self.n_iter_ = schema, ess, rounds
        self.weights_ = table.spread(weights)
        self.converged_ = bool(change <= _SETTLED and balanced.converged)
        solution = Solution(function, weights, ess, rounds, self.converged_)
        stats = ColumnStats(rows, schema)
        self._report = make_report(type(self).__name__, stats, stats.all_pairs(), solution)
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
