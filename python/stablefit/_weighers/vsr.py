from dataclasses import replace

import numpy as np
from sklearn.utils.validation import check_is_fitted

from stablefit._data.columns import as_frame
from stablefit._data.encoded_table import EncodedTable
from stablefit._data.rows import Rows
from stablefit._data.schema import Schema
from stablefit._data.vectors import target_column
from stablefit._data.y_role import YRole
from stablefit._solvers.ratio import Encoder
from stablefit._solvers.vae import fit_encoder
from stablefit._utils.types import Array, Estimator, Seed, TableLike, VectorLike
from stablefit._utils.validation import as_floats, check_finite, check_number
from stablefit._weighers.column_stats import ColumnStats
from stablefit._weighers.fit import FitInput, Fitted, Weighed
from stablefit._weighers.ratio import RatioWeigher


def _read_bundles(estimator: Estimator, y: VectorLike, n_rows: int) -> Array:
    bundles = as_floats(target_column(estimator, y, n_rows) if y is None else y, "y")
    bundles = bundles[:, None] if bundles.ndim == 1 else bundles
    if bundles.ndim != 2 or len(bundles) != n_rows or bundles.shape[1] == 0:
        raise ValueError(f"y must have shape ({n_rows}, n_treatments); got {bundles.shape}.")
    check_finite(bundles, name="y")
    for row, column in np.argwhere((bundles != 0) & (bundles != 1))[:1]:
        raise ValueError(
            f"y must be 0 or 1, but is {bundles[row, column]:g} in column {column}, row {row}."
        )
    return bundles


def _names(y: VectorLike) -> list[object]:
    frame = as_frame(y)
    return [] if frame is None else [str(name) for name in frame.columns]


class VSR(RatioWeigher):
    """Variational sample reweighting: makes a bundle of treatments independent of the covariates.

    In ``fit`` and ``weigh``, `y` is a 0/1 matrix with a column for each treatment, and X is an
    array or a frame. A variational auto-encoder compresses each bundle to a few numbers, and a
    classifier then tells real pairs of a code and covariates from shuffled ones, as in `SRDO`.

    Parameters
    ----------
    n_latent : int, default=4
        The length of a code.
    max_weight : float, optional
    classifier, n_folds, min_ess, min_weight, max_iter, tol, random_state, verbose, missing
        As for `SRDO`.

    Attributes
    ----------
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.

    References
    ----------
    Zou, Cui, Li, Shen, Ma, Yang and He. Counterfactual Prediction for Bundle Treatments. NeurIPS,
    2020.

    Examples
    --------
    >>> X, bundles, outcome = sf.datasets.make_bundle_treatments(500, random_state=0)
    >>> sf.VSR(random_state=0).fit(X, bundles).weights_.shape
    (500,)
    """

    _FITTED = (*RatioWeigher._FITTED, "_treatments")
    _y_role = YRole(
        is_needed_to_weigh=True, can_be_a_column=False, read=_read_bundles, labels=_names
    )
    _treatments: list[object]

    def __init__(
        self,
        classifier: Estimator = None,
        *,
        n_latent: int = 4,
        n_folds: int = 3,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Seed = 0,
        verbose: bool | None = None,
        missing: str = "error",
    ) -> None:
        self.classifier = classifier
        self.n_latent = n_latent
        self.n_folds = n_folds
        self.min_ess = min_ess
        self.min_weight = min_weight
        self.max_weight = max_weight
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.verbose = verbose
        self.missing = missing

    def weigh(self, X: TableLike, y: VectorLike = None) -> Array:
        """Weights for new rows and their bundles. See `Decorrelator.weigh`."""
        check_is_fitted(self, "ess_")
        if (names := _names(y)) and self._treatments and names != self._treatments:
            raise ValueError(
                f"y must have the columns {self._treatments}, in that order; got {names}."
            )
        return super().weigh(X, y)

    def _check_options(self) -> None:
        check_number(self.n_latent, "n_latent", 1, 256, integer=True)
        super()._check_options()

    def _solve(self, data: FitInput) -> Fitted:
        count, covariates = data.y.shape[1], data.schema
        names = list(map(str, data.y_labels)) or [f"treatment {j}" for j in range(count)]
        schema = Schema([*names, *covariates.columns], [*[None] * count, *covariates.categories])
        stats = ColumnStats(_beside(data.y, data.rows), schema)

        def encoder_of(
            bundles: Array, shares: Array, rng: np.random.RandomState
        ) -> tuple[Encoder, bool]:
            return fit_encoder(bundles.astype(np.float64), shares, self.n_latent, data.limits, rng)

        is_covariate = np.arange(len(schema.sources)) >= count
        fitted = self._make_independent(stats, is_covariate, data.limits, count, encoder_of)
        return replace(fitted, attributes={"_treatments": data.y_labels})

    def _apply(self, table: EncodedTable) -> Weighed:
        expected = len(self._report.names) - table.rows.width
        if table.target.shape[1] != expected:
            raise ValueError(f"y has {table.target.shape[1]} treatments, but fit saw {expected}.")
        return super()._apply(replace(table, rows=_beside(table.target, table.rows)))


def _beside(bundles: Array, rows: Rows) -> Rows:
    return replace(rows, X=np.hstack([bundles.astype(rows.dtype), rows.X]))
