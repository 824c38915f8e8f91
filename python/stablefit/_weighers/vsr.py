from dataclasses import replace
from typing import Any, Self

import numpy as np

from stablefit._rows import Rows
from stablefit._schema import Schema, Table
from stablefit._solvers.floor import Limits
from stablefit._solvers.vae import fit_encoder
from stablefit._table import target_column
from stablefit._team import Team
from stablefit._validation import Array, as_floats, check_finite, check_number
from stablefit._weighers.ratio import RatioWeigher
from stablefit._weighers.survey import Survey

_NO_STREAMS = "VSR takes an array or a frame, not files or batches."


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
    classifier, n_folds, min_ess, min_weight, max_iter, tol, random_state, verbose
        As for `SRDO`.

    Attributes
    ----------
    weights_, ess_, converged_, n_iter_
        As for `Decorrelator`.
    """

    _FITTED = (*RatioWeigher._FITTED, "_treatments")
    _y_holds = "treatments"

    def __init__(
        self,
        classifier: Any = None,
        *,
        n_latent: int = 4,
        n_folds: int = 3,
        min_ess: float = 0.5,
        min_weight: float = 0.05,
        max_weight: float | None = None,
        max_iter: int = 2000,
        tol: float = 1e-4,
        random_state: Any = 0,
        verbose: bool | None = None,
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

    def _fit(self, X: Any, y: Any, sample_weight: Any, team: Team) -> Self:
        self._treatments = _names(y)
        return super()._fit(X, y, sample_weight, team)

    def _check_options(self) -> Limits:
        check_number(self.n_latent, "n_latent", 1, 256, integer=True)
        return super()._check_options()

    def _read_y(self, y: Any, n_rows: int) -> Array:
        names = _names(y)
        if names and self._treatments and names != self._treatments:
            raise ValueError(
                f"y must have the columns {self._treatments}, in that order; got {names}."
            )
        bundles = as_floats(target_column(self, y, n_rows) if y is None else y, "y")
        bundles = bundles[:, None] if bundles.ndim == 1 else bundles
        if bundles.ndim != 2 or len(bundles) != n_rows or bundles.shape[1] == 0:
            raise ValueError(f"y must have shape ({n_rows}, n_treatments); got {bundles.shape}.")
        check_finite(bundles, name="y")
        for row, column in np.argwhere((bundles != 0) & (bundles != 1))[:1]:
            raise ValueError(
                f"y must be 0 or 1, but is {bundles[row, column]:g} in column {column}, row {row}."
            )
        return bundles

    def _y_name(self, y: Any) -> Any:
        raise ValueError(_NO_STREAMS)

    def _read_stream(self, reader: Any, y: str | None, sample_weight: str | None = None) -> Table:
        raise ValueError(_NO_STREAMS)

    def _learn_rows(self, table: Table) -> tuple[Rows, Schema]:
        names = self._treatments or [f"treatment {j}" for j in range(table.target.shape[1])]
        columns, categories = table.schema.columns, table.schema.categories
        return _beside(table), Schema([*names, *columns], [*[None] * len(names), *categories])

    def _new_rows(self, table: Table) -> Rows:
        expected = len(self._report.names) - table.rows.X.shape[1]
        if table.target.shape[1] != expected:
            raise ValueError(f"y has {table.target.shape[1]} treatments, but fit saw {expected}.")
        return _beside(table)

    def _groups(self, table: Table, survey: Survey) -> Array:
        return np.arange(len(survey.schema.sources)) >= table.target.shape[1]

    def _encoder(self, bundles: Array, shares: Array, limits: Limits, rng: Any) -> tuple[Any, bool]:
        return fit_encoder(bundles.astype(np.float64), shares, self.n_latent, limits, rng)


def _names(y: Any) -> list[str]:
    return [str(name) for name in getattr(y, "columns", ())]


def _beside(table: Table) -> Rows:
    return replace(table.rows, X=np.hstack([table.target.astype(table.rows.X.dtype), table.rows.X]))
