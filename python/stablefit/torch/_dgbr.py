from typing import Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from stablefit._backend import _native
from stablefit._data.encoded_table import learn_table, read_matrix
from stablefit._data.estimator import TableEstimator, all_or_nothing
from stablefit._data.features import halves_map
from stablefit._data.rows import Rows
from stablefit._data.vectors import read_classes, target_column
from stablefit._solvers.weight_function import Solution, WeightFunction, within_limits
from stablefit._utils.progress import progress_bar
from stablefit._utils.types import Array, Seed, TableLike, VectorLike
from stablefit._utils.validation import check_number, check_weight_limits
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.report import Report
from stablefit._weighers.reporting import make_report
from stablefit.torch._modes import seeded

_COLUMNS_PER_STEP = 8  # each step balances this many, drawn at random
_WEIGHT_STEP = 0.05  # the root mean square of a step in the row weights
_MAX_Z_SCORE = 10  # standardised inputs are clipped to this


class DGBR(ClassifierMixin, TableEstimator):
    """Deep global balancing regression: an auto-encoder, row weights and a classifier on the code.

    Each column in turn is split at its median, and the weights make the two halves alike in the
    encoding of the other columns. The network learns to reconstruct and to classify under those
    weights. Each step trains both, on all rows at once and on the CPU.

    Parameters
    ----------
    n_hidden, n_code : int, default=32 and 16
        The widths of the hidden layer and of the code.
    reconstruction : float, default=1.0
        The weight of the mean squared reconstruction error, beside the log loss.
    alpha : float, default=0.01
        An L2 penalty on the network's parameters.
    max_iter : int, default=200
        The number of Adam steps, all of which are taken.
    lr : float, default=0.02
    random_state : int, RandomState or None, default=0
    min_ess, min_weight, max_weight, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    classes_ : ndarray
    encoder_, decoder_, head_ : Module
        On standardised columns, in float64.
    weights_, ess_
        As for `Decorrelator`.

    References
    ----------
    Kuang, Cui, Athey and others. Stable Prediction across Unknown Environments. KDD, 2018.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(300, random_state=0)
    >>> model = sf.torch.DGBR(max_iter=50).fit(X, y > 0)
    >>> model.score(X, y > 0) > 0.8
    True
    """

    weights_: Array
    ess_: float

    def __init__(
        self,
        *,
        n_hidden: int = 32,
        n_code: int = 16,
        reconstruction: float = 1.0,
        alpha: float = 0.01,
        max_iter: int = 200,
        lr: float = 0.02,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.n_hidden = n_hidden
        self.n_code = n_code
        self.reconstruction = reconstruction
        self.alpha = alpha
        self.max_iter = max_iter
        self.lr = lr
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.random_state = random_state
        self.verbose = verbose
        self.missing = missing

    @all_or_nothing
    def fit(self, X: TableLike, y: VectorLike, sample_weight: VectorLike = None) -> Self:
        """Learn the weights and the network. The arguments are those of `DWRClassifier.fit`."""
        check_number(self.n_hidden, "n_hidden", 1, 4096, integer=True)
        check_number(self.n_code, "n_code", 1, 4096, integer=True)
        check_number(self.max_iter, "max_iter", 1, integer=True)
        check_number(self.reconstruction, "reconstruction", 0, 1e6)
        check_number(self.alpha, "alpha", 0, 1e6)
        check_number(self.lr, "lr", 0, 1e6)
        check_weight_limits(self.min_ess, self.min_weight, self.max_weight)
        table = learn_table(self, X, y, sample_weight)
        rows = Rows(table.rows.X.astype(np.float64, copy=False), table.rows.sample_weight)
        column, self._schema = target_column(self, table.target, len(rows.X)), table.schema
        self.classes_, codes = read_classes(column, rows.sample_weight)
        stats = ColumnStats(rows, self._schema)
        self._scaler = stats.standard
        treated = _native.features(rows.X, halves_map(stats.sample)).round()
        seed = int(check_random_state(self.random_state).randint(2**31))
        with seeded(torch.device("cpu"), seed), torch.enable_grad():
            function = self._train(rows, torch.from_numpy(treated), torch.from_numpy(codes))
        solution = Solution(function, self.weights_, self.ess_, self.max_iter, converged=True)
        self._report = make_report(type(self).__name__, stats, stats.all_pairs(), solution)
        self.n_iter_, self.weights_ = self.max_iter, table.spread(solution.weights)
        return self

    def report(self) -> Report:
        """What the weights did to the training rows."""
        check_is_fitted(self, "weights_")
        return self._report

    def predict_proba(self, X: TableLike) -> Array:
        """Probabilities, in the order of ``classes_``."""
        check_is_fitted(self, "weights_")
        with torch.no_grad():
            code = self.encoder_(self._inputs(read_matrix(self, X, self._schema)))
            return self.head_(code).softmax(dim=1).numpy()

    def predict(self, X: TableLike) -> Array:
        """The most probable class of each row of X."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _inputs(self, matrix: Array) -> Tensor:
        standard = _native.features(matrix.astype(np.float64, copy=False), self._scaler)
        return torch.from_numpy(standard).nan_to_num().clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def _train(self, rows: Rows, treated: Tensor, classes: Tensor) -> WeightFunction:
        x, (n, p) = self._inputs(rows.X), rows.X.shape
        self.encoder_ = _network(p, self.n_hidden, self.n_code)
        self.decoder_ = _network(self.n_code, self.n_hidden, p)
        self.head_ = nn.Linear(self.n_code, len(self.classes_)).double()
        parameters = nn.ModuleList([self.encoder_, self.decoder_, self.head_]).parameters()
        optimizer = torch.optim.Adam(parameters, self.lr, weight_decay=self.alpha)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.max_iter)
        shares = torch.from_numpy(
            (np.ones(n) if rows.sample_weight is None else rows.sample_weight) / rows.total
        )
        min_ess, low, high = check_weight_limits(self.min_ess, self.min_weight, self.max_weight)
        max_variance = 1 / max(min_ess, 1e-300) - 1  # of weights with mean 1, at the ESS floor
        self.weights_, self.ess_ = np.ones(n), 1.0
        sources = torch.from_numpy(self._schema.sources)
        for _ in progress_bar(self.verbose, iterable=range(self.max_iter), desc="DGBR"):
            mass = shares * torch.from_numpy(self.weights_)
            code = self.encoder_(x)
            losses = cross_entropy(self.head_(code), classes, reduction="none")
            loss = mass @ (
                losses + self.reconstruction * (self.decoder_(code) - x).square().mean(dim=1)
            )
            if not loss.isfinite():
                raise ValueError("The loss is not finite. Lower lr.")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            with torch.no_grad():
                gradient = sum(
                    imbalance_gradient(
                        treated[:, j], self.encoder_(x * (sources != sources[j])), mass
                    )
                    for j in torch.randperm(p)[:_COLUMNS_PER_STEP]
                )
                gradient_norm = float(shares @ gradient**2) ** 0.5
            step = _WEIGHT_STEP * np.asarray(gradient) / max(gradient_norm, 1e-2)
            scores = (self.weights_ - step).clip(low, high)
            function, self.weights_, self.ess_ = within_limits(
                scores, rows, low, high, max_variance
            )
        return function


def imbalance_gradient(treated: Tensor, code: Tensor, mass: Tensor) -> Tensor:
    """The gradient in `mass` of ½ ‖mean code of the treated rows − mean code of the others‖².

    `treated` is 0 or 1 for each row, and the means are weighted by `mass`.
    """
    sides = torch.stack([treated, 1 - treated])
    totals = sides @ mass
    if totals.min() <= 0:
        return torch.zeros_like(mass)
    means = (sides * mass) @ code / totals[:, None]
    difference = means[0] - means[1]
    per_side = sides * (code @ difference - (means @ difference)[:, None]) / totals[:, None]
    return per_side[0] - per_side[1]


def _network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs)).double()
