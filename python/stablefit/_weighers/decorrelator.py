import numpy as np
from numpy.typing import ArrayLike

from stablefit._utils.types import Device, Groups, Seed
from stablefit._utils.validation import check_pair_weights, group_codes, group_labels
from stablefit._weighers.column_stats import between_groups
from stablefit._weighers.dual import MappedWeigher
from stablefit._weighers.fit import FitInput, Fitted


class Decorrelator(MappedWeigher):
    """Row weights under which the columns are as uncorrelated as a floor on the ESS allows.

    Parameters
    ----------
    features : {"rank", "linear", "rff"}, default="rank"
        Decorrelate the columns' ranks, which outliers cannot dominate; the columns themselves, as
        the DWR paper does; or random Fourier features, which also remove nonlinear dependence.
    n_frequencies : int, default=10
        Fourier features for each column, with ``features="rff"``.
    groups : sequence of length n_columns, optional
        One label for each column of X. Columns with the same label stay correlated.
    pair_weights : array of shape (n_columns, n_columns), optional
        How much each pair of columns matters: symmetric and non-negative. Only ratios count.
    min_ess : float, default=0.5
        The floor on the effective sample size, (Σw)² / (n Σw²). 1 gives uniform weights, and 0
        lifts the floor.
    min_weight : float, default=0.05
        The smallest weight. Above 0, no row and no rare level is ever dropped.
    max_weight : float, optional
        The largest weight.
    max_iter : int, default=2000
        The most passes that the solver may make over the rows.
    tol : float, default=1e-4
        The root-mean-square error to aim for in the weights.
    random_state : int, RandomState or None, default=None
        Seeds the Fourier features. The others are not random.
    device : str, default="cpu"
        "cuda" or "cuda:N" fits on that GPU, through PyTorch. A CUDA tensor stays on its own.
    verbose : bool, optional
        Whether to show a progress bar. By default one appears, in a terminal or a notebook, once
        a fit has run for two seconds.
    missing : {"error", "drop", "fill"}, default="error"
        "drop" leaves a row with a missing value out of the fit, and gives it a weight of 0. "fill"
        takes a number's training mean, and makes a missing label a level of its own. A model
        predicts for every row, so there "drop" fills the missing values of new rows.

    Attributes
    ----------
    weights_ : ndarray of shape (n_rows,)
        With mean 1. After a fit with `sample_weight`, the factor to multiply it by.
    ess_ : float
        The effective sample size reached, as a fraction.
    converged_ : bool
    n_iter_ : int
        The solver's passes over the rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.

    References
    ----------
    Kuang, Xiong, Cui, Athey and Li. Stable Prediction with Model Misspecification and Agnostic
    Distribution Shift. AAAI, 2020.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> weigher = sf.Decorrelator(min_ess=0.7).fit(X)
    >>> weigher.weights_.shape, round(weigher.ess_, 2)
    ((2000,), 0.7)
    """

    def __init__(
        self,
        *,
        features: str = "rank",
        n_frequencies: int = 10,
        groups: Groups = None,
        pair_weights: ArrayLike | None = None,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Seed = None,
        device: Device = "cpu",
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.features = features
        self.n_frequencies = n_frequencies
        self.groups = groups
        self.pair_weights = pair_weights
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.missing = missing

    def _plain_options(self) -> dict[str, object]:
        options, columns = super()._plain_options(), self._schema.columns
        if self.groups is not None:
            options["groups"] = group_labels(self.groups, columns)
        if self.pair_weights is not None:
            options["pair_weights"] = check_pair_weights(self.pair_weights, columns)
        return options

    def _solve(self, data: FitInput) -> Fitted:
        columns, sources = data.schema.columns, data.schema.sources
        groups = sources if self.groups is None else group_codes(self.groups, columns)[sources]
        pairs = between_groups(groups)
        if self.pair_weights is not None:
            pairs *= check_pair_weights(self.pair_weights, columns)[np.ix_(sources, sources)]
            pairs /= pairs.max() or 1
        return self._decorrelate(self._measure(data.rows, data.schema), pairs, data.limits)
