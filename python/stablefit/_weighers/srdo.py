from stablefit._utils.types import Estimator, Groups, Seed
from stablefit._utils.validation import group_codes, group_labels
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.fit import FitInput, Fitted
from stablefit._weighers.ratio import RatioWeigher


class SRDO(RatioWeigher):
    """Row weights that lead to the table whose columns were each shuffled on their own.

    A classifier tells real rows, with probability q, from shuffled ones, and w = (1 − q) / q. Each
    row is scored by a classifier that did not train on it. Weights that would break the floor are
    raised to a power under 1. The classifiers train on at most 32,768 rows.

    Parameters
    ----------
    classifier : scikit-learn classifier, optional
        It sees the columns' standardised ranks. The default is logistic regression on all their
        products, on the compiled kernels. Only the default can be saved with `save`.
    n_folds : int, default=3
        The number of folds.
    groups : sequence of length n_columns, optional
        Columns with the same label are shuffled together.
    max_iter, tol
        For the default classifier.
    random_state : int, RandomState or None, default=0
    max_weight : float or None, default=3.0
        Without a cap, a few rows in the tails take most of the weight.
    min_ess, min_weight, verbose, missing
        As for `Decorrelator`.

    Attributes
    ----------
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    References
    ----------
    Shen, Cui, Zhang and others. Stable Learning via Sample Reweighting. AAAI, 2020.

    Examples
    --------
    >>> X, y = sf.datasets.make_selection_bias(random_state=0)
    >>> sf.SRDO(random_state=0).fit(X).weights_.shape
    (2000,)
    """

    def __init__(
        self,
        classifier: Estimator = None,
        *,
        n_folds: int = 3,
        groups: Groups = None,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = 3.0,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Seed = 0,
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.classifier = classifier
        self.n_folds = n_folds
        self.groups = groups
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.missing = missing

    def _plain_options(self) -> dict[str, object]:
        groups = None if self.groups is None else group_labels(self.groups, self._schema.columns)
        return super()._plain_options() | {"groups": groups}

    def _solve(self, data: FitInput) -> Fitted:
        columns, sources = data.schema.columns, data.schema.sources
        groups = sources if self.groups is None else group_codes(self.groups, columns)[sources]
        return self._make_independent(ColumnStats(data.rows, data.schema), groups, data.limits)
